#include "runtime/run/loop_body.h"

#include <set>
#include <unordered_map>

#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "ops/elementwise/binary.h"
#include "ops/execute.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/concat.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/products/products.h"

namespace ebb {
namespace {

bool has_only_symbols(const Attributes& attrs, const Bindings& known) {
  bool are_known = true;
  for_each_symbol(attrs, [&](const std::string& symbol) { are_known &= known.contains(symbol); });
  return are_known;
}

// Views stay in the body, where they are free. So do sizes and ranges, which passes can see through.
bool is_worth_hoisting(const Node& node) {
  return !node.op->view &&
         std::ranges::any_of(node.inputs, [](const Tensor& x) { return x && !is_constant(x); });
}

bool is_product(const Node& node) { return node.is(kMatmul) || node.is(kLinear); }

// Whether `next` is `now` plus zero, which is how Paddle's exporter copies. That changes the sign of a zero,
// so only a product, whose sums start from zero, may take the value for unchanged.
bool is_copied_by_adding_zero(const Tensor& now, const Tensor& next) {
  const auto source = [](Tensor x) {
    while (const Tensor before = argument_of(x, kReshape)) x = before;
    return x;
  };
  const Node* sum = produced_by(source(next), kAdd);
  return sum && scalar_value(sum->inputs[1]) == 0 && same_value(source(sum->inputs[0]), now) &&
         next.shape() == now.shape();
}

// The input of a reshape, if nothing else reads its result.
Tensor before_reshape(const Tensor& x) {
  const Node* reshaping = fusible(x, kReshape);
  return reshaping ? reshaping->inputs[0] : x;
}

// The node that makes `next` from `now` by appending or scattering, if nothing else reads its result.
const Node* update_between(const Tensor& now, const Tensor& next, const Bindings& outer) {
  if (const Node* join = fusible(next, kConcat))
    return join->inputs.size() > 1 && same_value(join->inputs[0], now) ? join : nullptr;
  const Tensor updated = before_reshape(next);
  const Node* node = has_one_use(updated) ? producer(updated) : nullptr;
  if (!node || !(node->is(kIndexUpdate) || node->is(kScatter)) || next.shape() != now.shape() ||
      is_half(now.dtype()))
    return nullptr;
  const Tensor& target = node->inputs[0];
  const bool is_own = same_value(target, now) || same_value(argument_of(target, kReshape), now);
  return is_own && has_only_symbols(ShapeAttrs{target.shape()}, outer) ? node : nullptr;
}

// The symbols that a run of the graph needs values for.
std::set<std::string> symbols_read(const Graph& graph) {
  std::set<std::string> symbols;
  const auto add = [&](const std::string& symbol) { symbols.insert(symbol); };
  for (const auto& node : graph.nodes) {
    for_each_symbol(node->attrs, add);
    for (const Tensor& x : node->outputs) for_each_symbol(ShapeAttrs{x.shape()}, add);
  }
  return symbols;
}

}  // namespace

void multiply_series_at_once(Graph& body, size_t carried) {
  const auto is_among = [&](const Tensor& x, size_t begin, size_t end) {
    return std::any_of(&body.inputs[0] + begin, &body.inputs[0] + end,
                       [&](const auto& input) { return same_value(input.second, x); });
  };
  rewrite(body, [&](const Node& node) -> Tensors {
    const Node* step = is_product(node) ? produced_by(node.inputs[0], kIndexSelect) : nullptr;
    if (!step || node.inputs[1].rank() != 2) return {};
    const Tensor &series = step->inputs[0], &counter = step->inputs[1];
    const auto is_fixed = [](const Tensor& x) { return !x || is_constant(x); };
    if (axis_of(step->attrs) >= series.rank() - 1 || counter.rank() != 0 ||
        !is_among(counter, 0, 1 + carried) || !is_among(series, 1 + carried, body.inputs.size()) ||
        !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed)) {
      return {};
    }
    Tensors operands = node.inputs;
    operands[0] = series;
    return {apply(kIndexSelect, {apply(*node.op, operands, node.attrs), counter}, step->attrs)};
  });
}

std::optional<Graph> hoist_invariants(Graph& body, size_t carried, const Bindings& outer) {
  Tracer body_tracer(body);
  Graph prologue;
  std::unordered_map<const Value*, Tensor> invariants;  // Each with its counterpart in the prologue.
  std::unordered_map<const Value*, Tensor> hoisted;     // Each with the input that replaces it.
  Tensors results;
  {
    Tracer tracer(prologue);
    std::unordered_map<const Value*, Tensor> copied;  // Carried values that are invariant for products.
    for (size_t i = 1; i < body.inputs.size(); ++i) {
      const auto& [name, x] = body.inputs[i];
      const Tensor first = tracer.add_input(name, type_of(x));
      if (i > carried) {
        invariants[value_of(x)] = first;
      } else if (is_copied_by_adding_zero(x, body.outputs[i].second)) {
        copied[value_of(x)] = first;
      }
    }
    const auto hand_over = [&](Tensor x) {
      while (producer(x) && producer(x)->op->view) x = producer(x)->inputs[0];
      if (!producer(x) || !invariants.contains(value_of(x)) || !is_worth_hoisting(*producer(x))) return;
      if (!hoisted.emplace(value_of(x), Tensor()).second) return;
      tracer.add_output({}, invariants[value_of(x)]);
      results.push_back(x);
    };
    for (const auto& node : body.nodes) {
      if (node->constant) continue;
      const auto is_invariant = [&](const Tensor& x) {
        return !x || is_constant(x) || invariants.contains(value_of(x)) ||
               (is_product(*node) && copied.contains(value_of(x)));
      };
      if (!node->op->pure || node->op->dynamic || !has_only_symbols(node->attrs, outer) ||
          !std::ranges::all_of(node->inputs, is_invariant)) {
        std::ranges::for_each(node->inputs, hand_over);
        continue;
      }
      Tensors in = node->inputs;
      for (Tensor& x : in) {
        if (x && !is_constant(x)) x = (copied.contains(value_of(x)) ? copied : invariants)[value_of(x)];
      }
      tracer.label_as(*node);
      const Tensors out = apply_all(*node->op, in, node->attrs);
      for (size_t i = 0; i < out.size(); ++i) invariants[value_of(node->outputs[i])] = out[i];
    }
    for (const auto& [name, x] : body.outputs) hand_over(x);
  }
  if (results.empty()) return {};

  for (const Tensor& x : results) hoisted[value_of(x)] = body_tracer.add_input(value_of(x)->name, type_of(x));
  const auto replace = [&](Tensor& x) {
    if (const auto input = hoisted.find(value_of(x)); input != hoisted.end()) x = input->second;
  };
  for (const auto& node : body.nodes) std::ranges::for_each(node->inputs, replace);
  for (auto& [name, x] : body.outputs) replace(x);
  remove_dead_code(body);
  return prologue;
}

std::vector<CarriedUpdate> split_off_updates(Graph& body, size_t carried, const Bindings& outer) {
  std::vector<CarriedUpdate> updates;
  for (size_t index = 1; index <= carried; ++index) {
    const Node* node = update_between(body.inputs[index].second, body.outputs[index].second, outer);
    if (!node) continue;
    CarriedUpdate& update =
        updates.emplace_back(CarriedUpdate{index, node->op, node->attrs, node->inputs[0].shape(), {index}});
    body.outputs[index].second = node->inputs[1];
    // A scatter's inputs after the third serve only its gradient.
    for (size_t i = 2; i < (node->is(kConcat) ? node->inputs.size() : 3); ++i) {
      update.operands.push_back(body.outputs.size());
      body.outputs.emplace_back("", node->inputs[i]);
    }
  }
  if (updates.empty()) return {};
  remove_dead_code(body);
  const std::set<std::string> symbols = symbols_read(body);
  for (CarriedUpdate& update : updates) {
    const Tensor& x = body.inputs[update.index].second;
    update.is_read = value_of(x)->uses > 0;
    for_each_symbol(ShapeAttrs{x.shape()}, [&](const std::string& name) {
      update.is_read |= invention_number(name) > 0 && symbols.contains(name);
    });
  }
  return updates;
}

void UpdatedValue::update(TensorList outputs, const Bindings& outer, int64_t iterations_left) {
  Tensors in{value_};
  for (const size_t output : update_.operands) in.push_back(outputs[output]);
  if (update_.op == &kConcat) return append(in, iterations_left);
  if (!buffer_) {
    buffer_ = backend_of(in).allocate_tensor(type_of(value_));
    if (buffer_.numel() > 0) copy_elements(value_, buffer_);
    value_ = buffer_;
  }
  in[0] = reshape(buffer_, substitute(update_.shape, outer));
  infer_types(*update_.op, in, update_.attrs);
  if (buffer_.numel() > 0) launch_now(*update_.op, in, {in[0]}, update_.attrs);
}

void UpdatedValue::append(TensorList in, int64_t iterations_left) {
  const int64_t axis = axis_of(update_.attrs);
  const Type longer = infer_types(kConcat, in, update_.attrs)[0];
  const int64_t length = longer.shape[axis].value();
  int64_t position = value_.size(axis);
  const auto write = [&](const Tensor& x, int64_t start) {
    if (x.numel() > 0)
      copy_elements(x, make_view(buffer_, x.shape(), {buffer_.strides(), start * buffer_.stride(axis)}));
  };
  if (!buffer_ || buffer_.size(axis) < length) {
    // Growing by half keeps the copying linear. The last iterations need less, if they add what this one
    // does.
    const int64_t added = std::max<int64_t>(length - position, 1);
    const int64_t spare = iterations_left > length / 2 / added ? length / 2 : iterations_left * added;
    buffer_ = backend_of(in).allocate_tensor({longer.dtype, longer.shape.with(axis, Dim(length) + spare)});
    write(value_, 0);
  }
  for (const Tensor& piece : in.subspan(1))
    write(piece, std::exchange(position, position + piece.size(axis)));
  value_ = make_view(buffer_, longer.shape, {buffer_.strides()});
}

}  // namespace ebb
