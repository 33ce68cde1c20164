#include "runtime/plan/plan.h"

#include "core/flat_map.h"
#include "ops/execute.h"
#include "ops/movement/copy.h"
#include "ops/rules.h"
#include "runtime/plan/arena.h"
#include "runtime/plan/placement.h"
#include "runtime/plan/scheduler.h"

namespace ebb {
namespace {

// Copies into the room after an input. That is outside the plan's buffers, where the scheduler cannot see who
// reads it, so the operator is marked impure, which keeps its step from being moved.
constexpr Operator kAppend{
    .name = "append", .cost = traffic, .kernel = {.run = copy_call, .on_devices = true}, .pure = false};

// Planning follows a run, which has pushed the graph out of the cache, and a weight lies four pointers away
// from its node. So each of those pointers is prefetched one node before it is followed.
void prefetch(List<const Node*> ahead) {
  if (ahead.size() <= 5) return;
  __builtin_prefetch(&ahead[5]->op);
  __builtin_prefetch(&ahead[5]->attrs);
  for (const auto operands : {&Node::inputs, &Node::outputs}) {
    __builtin_prefetch((ahead[4]->*operands).data());
    for (const Tensor& x : ahead[3]->*operands) {
      if (x) __builtin_prefetch(&x.impl().proxy);
    }
    for (const Tensor& x : ahead[2]->*operands) {
      if (x) __builtin_prefetch(x.impl().proxy.get());
    }
  }
  for (const Tensor& x : ahead[1]->inputs) {
    if (const Value* value = value_of(x)) __builtin_prefetch(&value->weight);
  }
}

int bites_for(const Step& step, const Backend& backend) {
  // Planning must be quick, and most steps can be ruled out by their sizes.
  if (!may_be_long(step.call())) return 0;
  constexpr double kBiteNanoseconds = 1e8, kMostBites = 1e6;
  const double bites = std::min(estimated_nanoseconds(step, backend.timing()) / kBiteNanoseconds, kMostBites);
  return bites < 2 ? 0 : static_cast<int>(bites);
}

// Executes nodes on tensors that have no memory yet, and notes the kernel calls.
class Planner final : public Executor {
 public:
  Planner(const Stage& stage, const Bindings& bindings)
      : Executor(*stage.backend), stage_(stage), bindings_(bindings) {
    plan_.backend = &backend;
    values_.reserve(stage.nodes.size() + stage.inputs.size());
    plan_.steps.reserve(stage.nodes.size());
    plan_.buffers.reserve(stage.nodes.size());
  }

  Plan run(TensorList actual) && {
    for (size_t i = 0; i < actual.size(); ++i) add_input(stage_.inputs[i], actual[i]);
    for (List<const Node*> rest = stage_.nodes; !rest.empty(); rest = rest.subspan(1)) {
      prefetch(rest);
      blaming(rest[0], [&] { add_node(*rest[0]); });
    }
    node_ = nullptr;
    for (const Tensor& output : stage_.outputs) add_output(look_up(output));
    return std::move(plan_);
  }

  Tensor allocate(Type type, Ints strides) override {
    const int64_t bytes = dense_bytes(type.dtype, type.shape.values());
    return make_tensor(add_buffer(bytes).storage, std::move(type), std::move(strides));
  }

  void launch(const Kernel& kernel, const Call& call) override {
    Step step{node_,
              &call.op,
              &kernel,
              call.attrs,
              {call.in.begin(), call.in.end()},
              {call.out.begin(), call.out.end()}};
    if (const int64_t bytes = kernel.scratch ? kernel.scratch(call) : 0; bytes > 0) {
      Buffer& scratch = add_buffer(bytes);
      scratch.is_scratch = true;
      step.scratch = scratch.storage;
    }
    step.bites = bites_for(step, backend);
    plan_.steps.push_back(std::move(step));
  }

 private:
  Buffer& add_buffer(int64_t bytes) {
    return plan_.buffers.emplace_back(
        Buffer{new_planned_storage(bytes, plan_.buffers.size(), backend.device()), node_});
  }

  Tensor look_up(const Tensor& x) const {
    const Value* value = value_of(x);
    if (!value) return x;
    return value->weight ? value->weight : values_.at(value);
  }

  Tensor row_major_copy(const Tensor& x) {
    Tensor copy = allocate(type_of(x), {});
    if (x.numel() > 0) launch(kCopy.kernel, {kCopy, {x}, {copy}, CopyAttrs{x.dtype()}});
    return copy;
  }

  void add_input(const Tensor& input, const Tensor& actual) {
    const Tensor& x = plan_.inputs.emplace_back(make_tensor(
        new_planned_storage(actual.nbytes(), kNone, actual.impl().storage->device), type_of(actual),
        actual.is_contiguous() && stage_.appending.empty() ? Ints() : actual.strides()));
    const bool needs_copy = (stage_.tidies_inputs && !x.is_contiguous()) || !backend.holds(x);
    values_[value_of(input)] = needs_copy && value_of(input)->uses > 0 ? row_major_copy(x) : x;
  }

  void add_node(const Node& node) {
    node_ = &node;
    SmallVector<Tensor, 8> in;
    for (const Tensor& x : node.inputs) in.push_back(look_up(x));
    if (const Operator* copy = node.op->view ? backend.copy_before_view(node, in[0]) : nullptr) {
      in[0] = execute(*this, *copy, backend.kernel_for(*copy), in, node.attrs)[0];
    }
    Results out = stage_.appending.contains(&node) ? Results{append(node, in)}
                                                   : execute(*this, *node.op, backend.kernel_for(*node.op),
                                                             in, substitute(node.attrs, bindings_));
    for (size_t i = 0; i < out.size(); ++i) values_[value_of(node.outputs[i])] = std::move(out[i]);
  }

  Tensor append(const Node& join, Operands in) {
    const int64_t axis = join.attrs.as<AxisAttrs>().axis;
    const Tensor whole = make_view(in[0], infer_types(*join.op, in, join.attrs)[0].shape, {in[0].strides()});
    int64_t position = in[0].size(axis);
    for (const Tensor& x : in.subspan(1)) {
      const Tensor place = make_view(whole, x.shape(), {whole.strides(), position * whole.stride(axis)});
      if (x.numel() > 0) launch(kAppend.kernel, {kAppend, {x}, {place}, {}});
      position += x.size(axis);
    }
    return whole;
  }

  bool can_deliver(const Tensor& x) const {
    const size_t index = buffer_of(plan_, x);
    // A device's steps keep to the arena, whose addresses are the same in every run, so that they can be
    // recorded.
    if (index == kNone || (backend.device() && stage_.delivery == Stage::kRowMajor)) return false;
    const Buffer& buffer = plan_.buffers[index];
    return buffer.result == kNone && fills(x, buffer) &&
           (x.is_contiguous() || stage_.delivery == Stage::kDense);
  }

  void add_output(Tensor x) {
    if (stage_.delivery != Stage::kAsViews && !can_deliver(x)) x = row_major_copy(x);
    const size_t index = buffer_of(plan_, x);
    if (index != kNone && plan_.buffers[index].result == kNone) {
      plan_.buffers[index].result = plan_.results.size();
      plan_.results.push_back(index);
    }
    plan_.outputs.push_back(std::move(x));
  }

  const Stage& stage_;
  const Bindings& bindings_;
  const Node* node_ = nullptr;
  FlatMap<const Value*, Tensor> values_;
  Plan plan_;
};

}  // namespace

void Plan::place(std::byte* arena, List<std::byte*> result_memory) const {
  for (const Buffer& buffer : buffers) {
    buffer.storage->data = (buffer.result == kNone ? arena : result_memory[buffer.result]) + buffer.offset;
  }
}

Plan record_steps(const Stage& stage, TensorList actual, const Bindings& bindings) {
  return Planner(stage, bindings).run(actual);
}

void complete_plan(Plan& plan) {
  schedule(plan);
  place_concatenated(plan);
  locate_chains(plan);
  lay_out_memory(plan);
}

Plan make_plan(const Stage& stage, TensorList actual, const Bindings& bindings) {
  Plan plan = record_steps(stage, actual, bindings);
  complete_plan(plan);
  return plan;
}

Attributes substitute(const Attributes& attrs, const Bindings& bindings) {
  if (bindings.empty()) return attrs;
  return attrs.map_dims([&](Dim& dim) {
    if (!dim.is_static()) dim = substitute(dim, bindings);
  });
}

}  // namespace ebb
