#include "analysis/forecast.h"

#include <unordered_map>
#include <unordered_set>

#include "analysis/work.h"
#include "graph/tracer.h"
#include "ops/movement/copy.h"
#include "platform/cancellation.h"
#include "runtime/plan/footprint.h"
#include "runtime/run/control_flow.h"
#include "runtime/run/replay.h"

namespace ebb {
namespace {

/// The most elements of a tensor that a forecast computes. Exporters count along an axis with such tensors.
constexpr int64_t kLargestComputed = 4 * kSmallConstant;

Counts unknown_counts() { return {std::nullopt, std::nullopt, std::nullopt, std::nullopt, std::nullopt}; }

bool has_fixed_sizes(const Tensor& x) { return !x || x.shape().is_static(); }

/// A row-major tensor without memory, as the planner takes it.
Tensor stand_in(const Tensor& x) { return make_tensor(std::make_shared<detail::Storage>(), type_of(x)); }

class Forecaster {
 public:
  Forecaster(const Program& program, Bindings bindings, const std::set<std::string>& open, Forecast& result)
      : program_(program), bindings_(std::move(bindings)), open_(open), result_(result) {}

  /// Adds the program's nodes and steps to the result. Returns its outputs, with their elements where those
  /// are known.
  Tensors follow(TensorList inputs) {
    const Graph& graph = program_.graph();
    for (size_t i = 0; i < inputs.size(); ++i) values_[value_of(graph.inputs[i].second)] = inputs[i];
    for (const Phase& phase : program_.phases()) {
      if (phase.packing) bindings_[phase.packing->rows] = substitute(phase.packing->all_tokens, bindings_);
      for (const Node* node : phase.stage.nodes) blaming(node, [&] { add_node(*node); });
      if (open_.empty()) plan_stage(phase);
      if (phase.dynamic) blaming(phase.dynamic, [&] { add_dynamic_node(*phase.dynamic); });
    }
    Tensors outputs;
    for (const auto& [name, x] : graph.outputs) outputs.push_back(found(x));
    return outputs;
  }

  /// The largest arena of a phase, and all the tensors that lie in arenas.
  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t unshared_bytes() const { return unshared_bytes_.value(); }

 private:
  /// x's elements if they are known, and otherwise its type, with the sizes that are.
  Tensor found(const Tensor& x) const {
    if (!value_of(x)) return x;
    const auto known = values_.find(value_of(x));
    return known != values_.end() ? known->second
                                  : placeholder({x.dtype(), substitute(x.shape(), bindings_)});
  }

  Tensors found(const Tensors& values) const {
    Tensors all;
    for (const Tensor& x : values) all.push_back(found(x));
    return all;
  }

  /// A count in any symbol but the open ones is unknown, since only a run gives that symbol a value.
  Counts count(const Node& node, const Call& call) const {
    if (node.op->view) return {};
    Counts counts = counts_of(cost_of_call(&node, call));
    for (const auto& [name, field] : kCountFields) {
      bool is_known = true;
      for_each_symbol(*(counts.*field),
                      [&](const std::string& symbol) { is_known &= open_.contains(symbol); });
      if (!is_known) (counts.*field).reset();
    }
    return counts;
  }

  void add_row(const Node& node, const Counts& counts) {
    rows_[&node] = result_.nodes.size();
    result_.nodes.push_back({node.name, std::string(node.op->name), node.kind, counts});
  }

  void add_node(const Node& node) {
    check_cancelled();
    const Tensors in = found(node.inputs), out = found(node.outputs);
    const Attributes attrs = substitute(node.attrs, bindings_);
    add_row(node,
            node.op->view || node.op->cost ? count(node, {*node.op, in, out, attrs}) : unknown_counts());
    if (has_symbols(attrs) || !std::ranges::all_of(in, has_fixed_sizes) ||
        !std::ranges::all_of(out, has_fixed_sizes)) {
      unplanned_.insert(&node);
      return;
    }
    const auto has_elements = [](const Tensor& x) { return !x || x.has_data(); };
    const auto is_small = [](const Tensor& x) {
      return known_less_equal(x.shape().numel(), kLargestComputed);
    };
    if (!node.op->pure || !std::ranges::all_of(in, has_elements) || !std::ranges::all_of(out, is_small))
      return;
    const Tensors results = call_again(node, in, bindings_);
    for (size_t i = 0; i < results.size(); ++i) values_[value_of(node.outputs[i])] = results[i];
  }

  void add_dynamic_node(const Node& node) {
    const Tensors in = found(node.inputs);
    if (node.is(kReadSizes)) {
      add_row(node, count(node, {kReadSizes, in, {}, node.attrs}));
      if (in[0].has_data()) call_again(node, in, bindings_);
      return;
    }
    add_row(node, {});
    std::optional<Tensors> outputs;
    if (open_.empty() && std::ranges::all_of(in, has_fixed_sizes)) {
      if (node.op->name == "if" && in[0].has_data()) outputs = follow_branch(node, in);
      if (node.op->name == "deferred") outputs = follow_deferred(node, in);
    }
    if (!outputs) {
      result_.nodes[rows_.at(&node)].counts = unknown_counts();
      result_.is_whole = false;
      return;
    }
    for (size_t i = 0; i < outputs->size(); ++i) {
      const Tensor &declared = node.outputs[i], &x = (*outputs)[i];
      if (!has_fixed_sizes(x)) continue;
      if (declared.shape() != any_rank()) bind_symbols(declared.shape(), x.shape(), bindings_);
      values_[value_of(declared)] = x;
    }
  }

  /// The inputs of a branch are its condition, and then what each of its two bodies takes.
  Tensors follow_branch(const Node& node, TensorList in) {
    const bool is_true = in[0].item<bool>();
    const Program& body = *subgraphs_of(node)[is_true ? 0 : 1]->program;
    const size_t taken = body.graph().inputs.size();
    Forecaster inner(body, bindings_, open_, result_);
    Tensors outputs = inner.follow(in.subspan(is_true ? 1 : in.size() - taken, taken));
    add_memory(inner.arena_bytes());
    return outputs;
  }

  /// With the sizes and small values that are known by now, the node may well be traced after all.
  std::optional<Tensors> follow_deferred(const Node& node, TensorList in) {
    Graph graph;
    Tensors traced_inputs;
    try {
      Tracer tracer(graph);
      tracer.label(node.name, node.kind);
      Tensors operands(in.begin(), in.end());
      for (size_t i = 0; i < in.size(); ++i) {
        if (!in[i] || in[i].has_data()) continue;
        const bool is_weight = is_constant(node.inputs[i]);
        operands[i] =
            is_weight ? tracer.add_weight({}, type_of(in[i]), {}) : tracer.add_input({}, type_of(in[i]));
        if (!is_weight) traced_inputs.push_back(in[i]);
      }
      for (const Tensor& x : node.op->dynamic(operands, substitute(node.attrs, bindings_)))
        tracer.add_output({}, x);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Cancelled&) {
      throw;
    } catch (const Error&) {
      return {};
    }
    const auto program =
        std::make_shared<const Program>(std::move(graph), LoadOptions{.optimize = false}, program_.backend());
    result_.traced.push_back(program);
    Forecaster inner(*program, {}, open_, result_);
    Tensors outputs = inner.follow(traced_inputs);
    add_memory(inner.unshared_bytes());  // A deferred node has no arena.
    return outputs;
  }

  /// The nodes of a stage whose sizes are known, as a stage of their own.
  Stage known_part(const Stage& stage) const {
    Stage part{.delivery = stage.delivery, .backend = stage.backend};
    std::unordered_set<const Value*> available;
    for (const Node* node : stage.nodes) {
      if (unplanned_.contains(node)) continue;
      part.nodes.push_back(node);
      for (const Tensor& x : node->inputs) {
        if (value_of(x) && !is_constant(x) && available.insert(value_of(x)).second) part.inputs.push_back(x);
      }
      for (const Tensor& x : node->outputs) available.insert(value_of(x));
    }
    for (const Tensor& x : stage.outputs) {
      if (available.contains(value_of(x))) part.outputs.push_back(x);
    }
    return part;
  }

  /// Planning also rejects sizes that the model cannot take.
  void plan_stage(const Phase& phase) {
    const bool is_known =
        std::ranges::all_of(found(phase.stage.inputs), has_fixed_sizes) &&
        std::ranges::none_of(phase.stage.nodes, [&](const Node* node) { return unplanned_.contains(node); });
    result_.is_whole &= is_known;
    const Stage stage = is_known ? phase.stage : known_part(phase.stage);
    Tensors in;
    for (const Tensor& x : stage.inputs) {
      const auto earlier = planned_.find(value_of(x));
      in.push_back(earlier != planned_.end() ? earlier->second : stand_in(found(x)));
    }
    Plan plan = make_plan(stage, in, bindings_);
    for (size_t i = 0; i < stage.outputs.size(); ++i) planned_[value_of(stage.outputs[i])] = plan.outputs[i];
    for (const Step& step : plan.steps) {
      if (!step.node || !step.node->op->view || step.op == &kCopy) continue;
      // For these sizes the planner chose a kernel over a view.
      NodeCost& row = result_.nodes[rows_.at(step.node)];
      row.op = step.op->name;
      row.counts = counts_of(cost_of(step));
    }
    join(std::move(plan));
  }

  void join(Plan plan) {
    const std::vector<int64_t> live = live_bytes(plan);
    int64_t most_so_far = 0;
    for (const LiveTensor& x : result_.alive_at_peak) most_so_far += x.bytes;
    if (!live.empty() && std::ranges::max(live) > most_so_far) result_.alive_at_peak = alive_at_peak(plan);
    arena_bytes_ = std::max(arena_bytes_, plan.arena_bytes);
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.result == kNone || buffer.container != kNone) unshared_bytes_ += buffer.bytes();
    }
    for (const size_t index : plan.results) add_memory(plan.buffers[index].bytes());
    std::ranges::move(plan.steps, std::back_inserter(result_.plan.steps));
  }

  /// Counts a block that lies outside the arena as if it lived for the whole run.
  void add_memory(int64_t bytes) {
    Plan& whole = result_.plan;
    whole.results.push_back(whole.buffers.size());
    whole.buffers.push_back({std::make_shared<detail::Storage>(), nullptr});
    whole.buffers.back().storage->bytes = bytes;
  }

  const Program& program_;
  Bindings bindings_;
  const std::set<std::string>& open_;
  Forecast& result_;
  std::unordered_map<const Value*, Tensor> values_;
  std::unordered_map<const Value*, Tensor> planned_;  ///< The results of earlier phases, with their strides.
  std::unordered_map<const Node*, size_t> rows_;
  std::unordered_set<const Node*> unplanned_;  ///< The nodes with a size that is not known.
  int64_t arena_bytes_ = 0;
  Dim unshared_bytes_;
};

}  // namespace

Forecast forecast(const Program& program, TensorList inputs, const Bindings& bindings,
                  const std::set<std::string>& open) {
  const ScopedValue eager(modes(), Modes{.grad_enabled = false});
  Forecast result{.is_whole = open.empty()};
  result.plan.backend = &program.backend();
  Forecaster forecaster(program, bindings, open, result);
  forecaster.follow(inputs);
  result.plan.arena_bytes = forecaster.arena_bytes();
  if (!open.empty()) return result;
  for (const Tensor& x : inputs) result.plan.inputs.push_back(stand_in(x));
  return result;
}

}  // namespace ebb
