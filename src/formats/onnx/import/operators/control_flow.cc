#include "runtime/run/control_flow.h"
#include "formats/onnx/import/ml/distances.h"
#include "formats/onnx/import/operators/common.h"
#include "graph/tracer.h"
#include "ops/rules.h"
#include "platform/cancellation.h"

namespace ebb::onnx {
namespace {

/// A traced branch or loop can take and return only ordinary tensors, each with the rank of its counterpart
/// in `others`: the other branch's result, or the previous iteration's. Anything else defers the node.
Tensors traceable(const Items& items, TensorList others = {}) {
  Tensors tensors;
  for (const Item& item : items) {
    const size_t i = tensors.size();
    if (!item.is_plain_tensor() || (i < others.size() && item.tensor.rank() != others[i].rank()))
      throw NeedsValues();
    tensors.push_back(item.tensor);
  }
  return tensors;
}

struct RefusalAttrs {
  std::string message;
  Types results;
};

/// Stands for a branch that cannot run.
constexpr Operator kRefusal{
    .name = "refusal",
    .shape = [](Operands, const Attributes& attrs) { return attrs.as<RefusalAttrs>().results; },
    .cost = traffic,
    .kernel = {.on_devices = true},
    .dynamic = [](Operands, const Attributes& attrs) -> Tensors {
      throw Error(attrs.as<RefusalAttrs>().message);
    },
    .pure = false};

/// Calls `trace`, and returns what is wrong with the nodes that it traces, if anything.
std::optional<std::string> fault_in(FunctionRef<void()> trace) try {
  trace();
  return {};
} catch (const OutOfMemory&) {
  throw;
} catch (const Cancelled&) {
  throw;
} catch (const Error& error) {
  return error.what();
}

/// Exporters write branches for cases that a file's fixed sizes rule out. So a branch that cannot be traced
/// fails only the runs that take it, provided that the other can.
Tensors trace_if(const Context& node, const Tensor& condition) {
  std::optional<Tensors> traced;
  std::optional<std::string> fault;
  const auto refuse = [&] {
    RefusalAttrs attrs{*fault};
    for (const Tensor& x : *traced) attrs.results.push_back(type_of(x));
    return apply_all(kRefusal, {}, std::move(attrs));
  };
  const auto trace_first = [&](std::string_view branch) {
    return traced.emplace(traceable(node.call(branch, {})));
  };
  const auto trace_else = [&] {
    Tensors results;
    fault = fault_in([&] { results = traceable(node.call("else_branch", {}), *traced); });
    return fault ? refuse() : results;
  };
  Tensors results;
  fault =
      fault_in([&] { results = if_else(condition, [&] { return trace_first("then_branch"); }, trace_else); });
  if (!fault) return results;
  // A fault that came after the first branch lies in how the two fit together.
  if (traced || condition.dtype() != DType::kBool) throw Error(*fault);
  return if_else(logical_not(condition), [&] { return trace_first("else_branch"); }, refuse);
}

Items import_if(const Context& node) {
  const Tensor condition = node.scalar(0);
  for (const std::string_view branch : {"then_branch", "else_branch"}) {
    require(node.graph(branch).outputs.size() == node.output_count(), "it has {} outputs, but its {} has {}",
            node.output_count(), branch, node.graph(branch).outputs.size());
  }
  if (const Tensor value = constant_value(condition)) {
    return node.call(value.item<bool>() ? "then_branch" : "else_branch", {});
  }
  return trace_if(node, condition);
}

/// Splits a body's results, from position `first`, into those carried to the next iteration and those that
/// are scanned, which means stacked over all iterations.
Step step_of(const Items& results, size_t first, size_t carried) {
  Step step;
  for (size_t i = first; i < results.size(); ++i) {
    if (i < first + carried) {
      step.carried.push_back(results[i]);
    } else {
      require(results[i].is_plain_tensor(), "output {} of the body is scanned, so it must be a tensor", i);
      step.scanned.push_back(results[i].tensor);
    }
  }
  return step;
}

/// How many of the body's outputs follow the first `others`.
size_t count_scans(const Context& node, size_t others) {
  const size_t outputs = node.graph("body").outputs.size();
  require(outputs >= others, "the body has {} outputs; expected at least {}", outputs, others);
  return outputs - others;
}

Items import_loop(const Context& node) {
  const Items& inputs = node.items();
  const Items initial(inputs.begin() + std::min<ptrdiff_t>(2, std::ssize(inputs)), inputs.end());
  const Tensor yes = Tensor::of<bool>({true}, Ints(node.has_input(1) ? node.input(1).shape().size() : 0, 1));
  const auto step = [&](const Tensor& number, const Items& carried) {
    Items arguments{number, yes};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const Items results = node.call("body", arguments);
    Step next = step_of(results, 1, carried.size());
    next.keep_going = results[0].tensor;
    return next;
  };
  return iterate(node.scalar(0), node.scalar(1), initial, count_scans(node, 1 + initial.size()), step);
}

/// A list attribute with a value for each of `count` scanned tensors. If it is absent, all are 0.
Ints per_scanned(const Context& node, std::string_view name, size_t count) {
  const Ints values = node.has(name) ? node.ints(name) : Ints(count, 0);
  require(values.size() == count, "{} is {}; expected {} values", name, values, count);
  return values;
}

/// `inputs` holds the states, and then what is scanned.
Items scan(const Context& node, const Tensors& inputs, std::string_view directions_name) {
  const auto scanned = static_cast<size_t>(node.positive("num_scan_inputs"));
  require(scanned <= inputs.size(), "num_scan_inputs is {}, but it has {} inputs", scanned, inputs.size());
  const size_t states = inputs.size() - scanned;
  Ints axes = per_scanned(node, "scan_input_axes", scanned);
  Ints reverses = per_scanned(node, directions_name, scanned);
  Tensors series;
  for (size_t i = 0; i < scanned; ++i) {
    const Tensor x = movedim(inputs[states + i], {axes[i]}, {0});
    series.push_back(reverses[i] ? flip(x, {0}) : x);
    require(may_equal(x.extent(0), series[0].extent(0)), "the scanned inputs have lengths {} and {}",
            series[0].extent(0), x.extent(0));
    series.back() = reshape(series.back(), x.shape().with(0, series[0].extent(0)));
  }
  const auto step = [&](const Tensor& number, const Items& carried) {
    Items arguments = carried;
    for (const Tensor& x : series) arguments.emplace_back(index_select(x, 0, number));
    return step_of(node.call("body", arguments), 0, states);
  };
  const size_t scans = count_scans(node, states);
  const Items initial(inputs.data(), inputs.data() + states);
  Items results = iterate(size_tensor(series[0].extent(0)), {}, initial, scans, step);
  axes = per_scanned(node, "scan_output_axes", scans);
  reverses = per_scanned(node, "scan_output_directions", scans);
  for (size_t i = 0; i < scans; ++i) {
    Tensor& y = results[states + i].tensor;
    y = movedim(reverses[i] ? flip(y, {0}) : y, {0}, {axes[i]});
  }
  return results;
}

Items import_scan(const Context& node) {
  if (std::optional<Items> distances = scan_of_distances(node)) return *distances;
  return scan(node, node.inputs(), "scan_input_directions");
}

/// In opset 8 every tensor has a batch axis first, and each sample is scanned for its own length.
Items import_scan_8(const Context& node) {
  const Tensors inputs = node.inputs(1);
  require(!inputs.empty(), "it has nothing to scan");
  const int64_t states = std::ssize(inputs) - node.positive("num_scan_inputs");
  const Dim longest = inputs.back().extent(1);
  if (node.has_input(0)) need_values();
  const auto scan_sample = [&](const Tensor& number, const Items& /*carried*/) {
    const Dim length = node.has_input(0) ? read_sizes(index_select(node.input(0, 1), 0, number))[0] : longest;
    Tensors sample;
    for (const Tensor& x : inputs) {
      const Tensor row = index_select(x, 0, number);
      sample.push_back(std::ssize(sample) < states ? row : narrow(row, 0, 0, length));
    }
    Step step = step_of(scan(node, sample, "directions"), 0, 0);
    for (Tensor& y : std::span(step.scanned).subspan(static_cast<size_t>(states))) {
      y = cat({y, zeros(y.shape().with(0, longest - length), y.dtype())});
    }
    return step;
  };
  return iterate(size_tensor(inputs.back().extent(0)), {}, {}, count_scans(node, 0), scan_sample);
}

/// The scanned outputs of a loop that ran no iteration. They are empty, but have dtypes and ranks, which are
/// found by tracing the body once.
Tensors empty_scans(const Items& carried, StepFunction step) {
  Types types;
  try {
    Graph unused;
    Tracer tracer(unused);
    for (const Tensor& x : step(tracer.add_input("iteration", {DType::kInt64, {}}), carried).scanned) {
      types.push_back(type_of(x));
    }
  } catch (const NeedsValues&) {
    fail("the loop ran no iteration, and only an iteration would tell the shapes of what it scans");
  }
  Tensors results;
  for (auto& [dtype, shape] : types) {
    for (Dim& size : shape) size = size.is_static() ? size : 0;
    results.push_back(zeros(shape.inserting(0, 0), dtype));
  }
  return results;
}

Items iterate_now(int64_t count, bool keep_going, Items carried, size_t scans, StepFunction step) {
  std::vector<ScanOutput> outputs(scans);
  for (int64_t number = 0; number < count && keep_going; ++number) {
    check_cancelled();
    Step next = step(size_tensor(number), carried);
    keep_going = !next.keep_going || next.keep_going.item<bool>();
    carried = std::move(next.carried);
    for (size_t i = 0; i < scans; ++i) outputs[i].add(next.scanned[i]);
  }
  if (scans > 0 && outputs[0].empty()) {
    for (const Tensor& y : empty_scans(carried, step)) carried.emplace_back(y);
  } else {
    for (ScanOutput& output : outputs) carried.emplace_back(output.finish());
  }
  return carried;
}

constexpr Converter kControlFlowConverters[] = {
    {"If", 1, import_if, 1, "else_branch then_branch", kSeesHalves},
    {"Loop", 1, import_loop, {0, kMany}, "body", kSeesHalves},
    {"Scan", 8, import_scan_8, {0, kMany}, "body directions num_scan_inputs", kSeesHalves},
    {"Scan",
     9,
     import_scan,
     {1, kMany},
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     kSeesHalves},
};

}  // namespace

Items iterate(const Tensor& count, const Tensor& condition, Items carried, size_t scans, StepFunction step) {
  if (!modes().tracer) {
    return iterate_now(count ? count.item<int64_t>() : INT64_MAX, !condition || condition.item<bool>(),
                       std::move(carried), scans, step);
  }
  return loop(count, condition, traceable(carried), [&](const Tensor& number, TensorList state) {
    Step next = step(number, Items(state.begin(), state.end()));
    return Iteration{next.keep_going, traceable(next.carried, state), std::move(next.scanned)};
  });
}

Converters control_flow_converters() { return kControlFlowConverters; }

}  // namespace ebb::onnx
