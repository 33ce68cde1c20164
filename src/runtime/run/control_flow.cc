#include "runtime/run/control_flow.h"

#include "ebb/ops/movement.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "ops/device.h"
#include "ops/movement/copy.h"
#include "ops/rules.h"
#include "platform/cancellation.h"
#include "runtime/run/loop_body.h"
#include "runtime/run/replay.h"

namespace ebb {
namespace {

struct ControlAttrs {
  /// A loop may have a second, which computes further captures for the first, once.
  std::vector<std::shared_ptr<Subgraph>> bodies;
  Types results;
  size_t carried = 0;                       ///< Of a loop.
  bool runs_to_the_end = false;             ///< Of a loop: no condition can stop it before its count.
  size_t first_captures = 0;                ///< Of a branch: how many of the captures are the first body's.
  std::vector<CarriedUpdate> updates = {};  ///< Of a loop.
  Bindings
      outer;  ///< The enclosing graph's symbols that the bodies use. Each is bound to itself until a run.

  void visit_dims(DimVisitor visit) {
    for (auto& [name, value] : outer) visit(value);
  }
};

Types control_shape(Operands /*in*/, const Attributes& attrs) { return attrs.as<ControlAttrs>().results; }

Tensors run_body(const Subgraph& body, TensorList inputs, const ControlAttrs& attrs) {
  if (!body.program) return replay(body.graph, inputs, attrs.outer);
  Tensors outputs(body.program->graph().outputs.size());
  body.program->run(inputs, outputs, attrs.outer);
  return outputs;
}

// Inputs: the condition, then the captures of each branch.
Tensors run_if(Operands in, const Attributes& attrs) {
  const auto& control = attrs.as<ControlAttrs>();
  const size_t first = control.first_captures;
  if (in[0].item<bool>()) return run_body(*control.bodies[0], in.subspan(1, first), control);
  return run_body(*control.bodies[1], in.subspan(1 + first), control);
}

Tensor no_iterations(const Type& type, const Bindings& outer) {
  Shape shape = substitute(type.shape, outer).with(0, 0);
  for (Dim& dim : shape) dim = dim.is_static() ? dim : 0;
  return allocate_tensor({type.dtype, shape});
}

// Does for the captures, before the first iteration, what each would otherwise do again.
void prepare_captures(Tensors& state, const ControlAttrs& control) {
  if (!control.bodies[0]->program) return;
  for (Tensor& x : std::span(state).subspan(1)) x = contiguous(x);
  if (control.bodies.size() == 1) return;
  const Tensors hoisted = run_body(*control.bodies[1], {state.data() + 1, state.size() - 1}, control);
  state.insert(state.end(), hoisted.begin(), hoisted.end());
}

// Inputs: the count, the condition, the carried values, the captures. The body takes the iteration's number,
// the carried values and the captures, and gives a condition, the carried values and the scanned ones.
Tensors run_loop(Operands in, const Attributes& attrs) {
  const auto& control = attrs.as<ControlAttrs>();
  const int64_t count = in[0] ? in[0].item<int64_t>() : INT64_MAX;
  Tensors state(in.begin() + 1, in.end());
  const bool fills_in_place = control.runs_to_the_end && control.bodies[0]->program;
  std::vector<ScanOutput> scanned;
  for (size_t i = control.carried; i < control.results.size(); ++i)
    scanned.emplace_back(fills_in_place ? count : 0);
  std::vector<UpdatedValue> updated;
  for (const CarriedUpdate& update : control.updates) updated.emplace_back(update, state[update.index]);

  bool keep_going = !in[1] || in[1].item<bool>();
  for (int64_t number = 0; number < count && keep_going; ++number) {
    check_cancelled();
    if (number == 0) prepare_captures(state, control);
    state[0] = Tensor::of<int64_t>({number}, {});
    Tensors out = run_body(*control.bodies[0], state, control);
    keep_going = out[0].item<bool>();
    const int64_t left = keep_going ? count - number - 1 : 0;
    for (size_t i = 0; i < updated.size(); ++i) {
      const CarriedUpdate& update = control.updates[i];
      updated[i].update(out, control.outer, left);
      // A body that never reads the value is not shown it, since each new size would need a new plan.
      out[update.index] = update.is_read || left == 0 ? updated[i].value() : state[update.index];
    }
    std::copy_n(out.begin() + 1, control.carried, state.begin() + 1);
    for (size_t i = 0; i < scanned.size(); ++i) scanned[i].add(out[1 + control.carried + i]);
  }

  Tensors results(state.begin() + 1, state.begin() + 1 + static_cast<ptrdiff_t>(control.carried));
  for (ScanOutput& output : scanned) {
    results.push_back(output.empty() ? no_iterations(control.results[results.size()], control.outer)
                                     : output.finish());
  }
  return results;
}

// They have no cost rule: their cost is that of their bodies, which depends on values.
constexpr Operator kIf{
    .name = "if", .shape = control_shape, .kernel = {.on_devices = true}, .dynamic = run_if};
constexpr Operator kLoop{
    .name = "loop", .shape = control_shape, .kernel = {.on_devices = true}, .dynamic = run_loop};

// Tells local symbols from outer ones. A local symbol was invented while the bodies were traced, that is
// after the Scope was made, and means nothing outside them.
class Scope {
 public:
  bool is_local(const std::string& symbol) const { return invention_number(symbol) > start_; }

  // A size that is local, or that `other` does not share, becomes a new symbol.
  Shape seen_from_outside(Shape shape, const Shape& other) const {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      bool varies = shape[axis] != other[axis];
      for_each_symbol(shape[axis], [&](const std::string& name) { varies |= is_local(name); });
      if (varies) shape[axis] = Tracer::new_symbol();
    }
    return shape;
  }

  // Adds a traced body to a node that is being put together.
  void attach(std::shared_ptr<Subgraph> body, Tensors& inputs, ControlAttrs& attrs) const {
    const auto share = [&](const Dim& dim) {
      for_each_symbol(dim, [&](const std::string& name) {
        if (!is_local(name)) attrs.outer.emplace(name, signed_symbol(name));
      });
    };
    for (const auto& node : body->graph.nodes) {
      node->attrs.map_dims(share);
      for (const Tensor& x : node->op->dynamic ? node->outputs : Tensors()) {
        std::ranges::for_each(x.shape(), share);
      }
    }
    for (const auto& [name, x] : body->graph.outputs) std::ranges::for_each(x.shape(), share);
    inputs.insert(inputs.end(), body->graph.captures.begin(), body->graph.captures.end());
    attrs.bodies.push_back(std::move(body));
  }

 private:
  uint64_t start_ = invention_number(*symbol_name(Tracer::new_symbol()));
};

void require_one(std::string_view what, const Tensor& x, DType dtype) {
  if (!x || (x.dtype() == dtype && may_equal(x.shape().numel(), 1))) return;
  fail("{} must be one {}, but is {}", what, dtype, to_string(type_of(x)));
}

void require_alike(std::string_view what, size_t index, const Type& a, const Type& b) {
  if (a.dtype == b.dtype && a.shape.rank() == b.shape.rank()) return;
  fail("{} {} can be {} or {}, but its dtype and rank must not depend on the data", what, index, to_string(a),
       to_string(b));
}

bool always_true(const Tensor& condition) { return !condition || known_sizes(condition) == Shape{1}; }

std::shared_ptr<Subgraph> trace_branch(IfBranch branch) {
  auto body = std::make_shared<Subgraph>();
  Tracer tracer(body->graph);
  for (const Tensor& result : branch()) tracer.add_output({}, result);
  return body;
}

std::shared_ptr<Subgraph> trace_iteration(IterationBody iterate, const Types& carried) {
  auto body = std::make_shared<Subgraph>();
  Tracer tracer(body->graph);
  const Tensor number = tracer.add_input("iteration", {DType::kInt64, {}});
  Tensors state;
  for (const Type& type : carried) state.push_back(tracer.add_input("carried value", type));
  const Iteration next = iterate(number, state);
  require_one("loop: the condition", next.keep_going, DType::kBool);
  require(next.carried.size() == carried.size(), "loop: {} values are carried in, but {} out", carried.size(),
          next.carried.size());
  tracer.add_output({}, next.keep_going ? next.keep_going : Tensor::of<bool>({true}));
  for (const Tensor& x : next.carried) tracer.add_output({}, x);
  for (const Tensor& x : next.scanned) tracer.add_output({}, x);
  return body;
}

// Gives a symbol of its own to each carried size that an iteration changes. Returns false if there is none.
bool generalise(Types& carried, const Graph& body, const Scope& scope) {
  bool changed = false;
  for (size_t i = 0; i < carried.size(); ++i) {
    const Tensor& next = body.outputs[1 + i].second;
    require_alike("loop: carried value", i, carried[i], type_of(next));
    for (int64_t axis = 0; axis < next.rank(); ++axis) {
      Dim& size = carried[i].shape[axis];
      if (size == next.extent(axis) || (symbol_name(size) && scope.is_local(*symbol_name(size)))) continue;
      size = Tracer::new_symbol();
      changed = true;
    }
  }
  return changed;
}

// The positions of the carried values that the body changes.
std::vector<size_t> changing_values(const Graph& body, size_t carried) {
  std::vector<size_t> changing;
  for (size_t i = 0; i < carried; ++i) {
    if (!same_value(body.inputs[1 + i].second, body.outputs[1 + i].second)) changing.push_back(i);
  }
  return changing;
}

// The same loop, in which the body captures the other values. It then need not copy them, and can pack those
// that are weights.
Tensors loop_carrying(const std::vector<size_t>& changing, const Tensor& count, const Tensor& condition,
                      TensorList initial, IterationBody iterate) {
  const auto only_changing = [&](TensorList all) {
    Tensors some;
    for (const size_t i : changing) some.push_back(all[i]);
    return some;
  };
  const auto with_unchanged = [&](TensorList some) {
    Tensors all(initial.begin(), initial.end());
    for (size_t i = 0; i < changing.size(); ++i) all[changing[i]] = some[i];
    all.insert(all.end(), some.begin() + std::ssize(changing), some.end());
    return all;
  };
  return with_unchanged(
      loop(count, condition, only_changing(initial), [&](const Tensor& number, TensorList state) {
        Iteration next = iterate(number, with_unchanged(state));
        next.carried = only_changing(next.carried);
        return next;
      }));
}

}  // namespace

Tensors if_else(const Tensor& condition, IfBranch if_true, IfBranch if_false) {
  require_one("if: the condition", condition, DType::kBool);
  if (const auto known = known_sizes(condition); known && known->is_static()) {
    return known->front() == 0 ? if_false() : if_true();
  }
  const Scope scope;
  Tensors inputs{condition};
  ControlAttrs attrs;
  scope.attach(trace_branch(if_true), inputs, attrs);
  attrs.first_captures = inputs.size() - 1;
  scope.attach(trace_branch(if_false), inputs, attrs);

  const NamedTensors& first = attrs.bodies[0]->graph.outputs;
  const NamedTensors& second = attrs.bodies[1]->graph.outputs;
  require(first.size() == second.size(), "if: one branch has {} results, the other {}", first.size(),
          second.size());
  for (size_t i = 0; i < first.size(); ++i) {
    const Tensor& result = first[i].second;
    require_alike("if: result", i, type_of(result), type_of(second[i].second));
    attrs.results.push_back(
        {result.dtype(), scope.seen_from_outside(result.shape(), second[i].second.shape())});
  }
  return apply_all(kIf, inputs, std::move(attrs));
}

Tensors loop(const Tensor& count, const Tensor& condition, TensorList initial, IterationBody iterate) {
  require_one("loop: the count", count, DType::kInt64);
  require_one("loop: the condition", condition, DType::kBool);
  const Scope scope;
  Types carried;
  for (const Tensor& x : initial) carried.push_back(type_of(x));
  // Tracing a body again traces the loops inside it again too, which only the outer few can afford.
  constexpr int kDeepestRetraced = 6;
  thread_local int depth = 0;
  const ScopedValue nested(depth, depth + 1);
  std::shared_ptr<Subgraph> body = trace_iteration(iterate, carried);
  if (const std::vector<size_t> changing = changing_values(body->graph, carried.size());
      changing.size() < carried.size() && depth <= kDeepestRetraced) {
    body = nullptr;
    return loop_carrying(changing, count, condition, initial, iterate);
  }
  while (generalise(carried, body->graph, scope)) body = trace_iteration(iterate, carried);

  const NamedTensors& outputs = body->graph.outputs;
  const bool runs_to_the_end = count && always_true(condition) && always_true(outputs[0].second);
  const std::optional<Shape> known = runs_to_the_end ? known_sizes(count) : std::nullopt;
  const Dim iterations = known ? max_dim(known->front(), 0) : Tracer::new_symbol();

  ControlAttrs attrs{.carried = carried.size(), .runs_to_the_end = runs_to_the_end};
  for (const Type& type : carried)
    attrs.results.push_back({type.dtype, scope.seen_from_outside(type.shape, type.shape)});
  for (size_t i = 1 + carried.size(); i < outputs.size(); ++i) {
    const Tensor& x = outputs[i].second;
    attrs.results.push_back(
        {x.dtype(), scope.seen_from_outside(x.shape(), x.shape()).inserting(0, iterations)});
  }
  Tensors inputs{count, condition};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  scope.attach(std::move(body), inputs, attrs);
  return apply_all(kLoop, inputs, std::move(attrs));
}

void optimize_loop(Node& node) {
  if (!node.is(kLoop) || subgraphs_of(node)[0]->program) return;
  ControlAttrs attrs = node.attrs.as<ControlAttrs>();
  Graph& body = attrs.bodies[0]->graph;
  remove_dead_code(body);
  simplify_views(body);
  multiply_series_at_once(body, attrs.carried);
  if (std::optional<Graph> prologue = hoist_invariants(body, attrs.carried, attrs.outer))
    attrs.bodies.push_back(std::make_shared<Subgraph>(std::move(*prologue)));
  attrs.updates = split_off_updates(body, attrs.carried, attrs.outer);
  node.attrs = std::move(attrs);
}

List<std::shared_ptr<Subgraph>> subgraphs_of(const Node& node) {
  const auto* control = node.attrs.find<ControlAttrs>();
  return control ? List<std::shared_ptr<Subgraph>>(control->bodies) : List<std::shared_ptr<Subgraph>>();
}

void ScanOutput::add(const Tensor& piece) {
  if (count_ == 0) shape_ = piece.shape();
  require(may_equal(piece.shape(), shape_),
          "iteration {} scans a tensor of shape {}, but the first scanned {}", count_, piece.shape(), shape_);
  const int64_t number = count_++;
  if (iterations_ > 0) {
    if (!whole_)
      whole_ = allocate_on(device_holding(piece), {piece.dtype(), shape_.inserting(0, iterations_)});
    if (piece.numel() > 0) copy_elements(piece, make_view(whole_, shape_, {{}, number * piece.numel()}));
    return;
  }
  constexpr size_t kBatch = 64;
  constexpr int64_t kSmallPiece = 4096;
  records_.add(2 * kTensorRecordBytes);  // The piece may be a view, and `stack` makes another.
  pieces_.push_back(piece);
  if (pieces_.size() < kBatch || !piece.has_data() || piece.nbytes() > kSmallPiece) return;
  batches_.push_back(stack(pieces_));
  pieces_.clear();
  records_ = {};
}

Tensor ScanOutput::finish() {
  if (whole_) return std::move(whole_);
  if (!pieces_.empty()) batches_.push_back(stack(std::exchange(pieces_, {})));
  records_ = {};
  return batches_.size() == 1 ? batches_[0] : cat(std::exchange(batches_, {}));
}

}  // namespace ebb
