#include "runtime/run/model.h"

#include "core/check.h"
#include "core/spelling.h"
#include "core/threads/parallel.h"
#include "core/threads/pool.h"
#include "ops/accelerator.h"
#include "platform/clock.h"
#include "platform/float_modes.h"
#include "runtime/plan/footprint.h"
#include "runtime/run/budget.h"
#include "runtime/run/runner.h"
#include "runtime/run/variants.h"

namespace ebb {
namespace {

std::vector<TensorInfo> describe_all(const NamedTensors& tensors) {
  std::vector<TensorInfo> infos;
  for (const auto& [name, x] : tensors) infos.push_back({name, x.dtype(), x.shape()});
  return infos;
}

std::string list_of(const std::vector<TensorInfo>& infos) {
  std::string text;
  for (const TensorInfo& info : infos) {
    text += fmt::format("{}{} ({}{})", text.empty() ? "" : ", ", quote(info.name), info.dtype, info.shape);
  }
  return text.empty() ? "none" : text;
}

void require_all(const std::vector<TensorInfo>& infos, TensorList in) {
  for (size_t i = 0; i < in.size(); ++i) {
    if (!in[i]) fail("input {} is missing; the model takes: {}", quote(infos[i].name), list_of(infos));
  }
}

}  // namespace

std::shared_ptr<detail::ModelImpl> prepare_model(Graph graph, const LoadOptions& options,
                                                 const Backend& backend, const LoadedConstants* shared) {
  require(options.memory_limit >= 0, "memory_limit: expected a number of bytes, found {}",
          options.memory_limit);
  require(options.precision != Precision::kBFloat16 || options.optimize,
          "precision: bf16 needs optimisation, since a graph run as written keeps its own precision");
  require(!options.skip_padding || options.optimize,
          "skip_padding needs optimisation, since a graph run as written computes every position");
  longest_spin();  // A bad setting fails here, and is not blamed on the first node that uses a thread.
  const FloatModes standard;
  const Stopwatch preparing;
  const ThreadLimit limit(options.threads);
  const ScopedValue eager(modes(), Modes{.grad_enabled = false});
  auto model = std::make_shared<detail::ModelImpl>();
  model->threads = thread_count();
  model->inputs = describe_all(graph.inputs);
  model->outputs = describe_all(graph.outputs);
  model->process_bytes = process_bytes(graph, model->threads);
  model->memory_limit = options.memory_limit;
  if (options.memory_limit > 0) require_room_for_graph(graph_bytes(graph), options.memory_limit);
  model->program = std::make_unique<Program>(std::move(graph), options, backend, shared);
  if (options.memory_limit > 0)
    model->budget =
        std::make_shared<MemoryBudget>(*model->program, options.memory_limit, model->process_bytes);
  model->load_seconds = preparing.seconds();
  return model;
}

std::shared_ptr<detail::ModelImpl> prepare_model(Graph graph, const LoadOptions& options) {
  return prepare_model(std::move(graph), options, backend_for(options.device));
}

Model finish_model(std::shared_ptr<detail::ModelImpl> model) {
  const FloatModes standard;
  const Stopwatch reading;
  const ThreadLimit limit(model->threads);
  if (model->memory_limit > 0) enforce_memory_limit(*model);
  model->program->load_weights();
  model->load_seconds += reading.seconds();
  return Model(std::move(model));
}

Model make_model(Graph graph, const LoadOptions& options, const Backend& backend) {
  return finish_model(prepare_model(std::move(graph), options, backend));
}

Model make_model(Graph graph, const LoadOptions& options) {
  return finish_model(prepare_model(std::move(graph), options));
}

size_t input_index(const Model& model, std::string_view name) {
  const std::vector<TensorInfo>& inputs = model.inputs();
  const auto found =
      std::find_if(inputs.begin(), inputs.end(), [&](const TensorInfo& info) { return info.name == name; });
  if (found != inputs.end()) return static_cast<size_t>(found - inputs.begin());
  const std::vector<std::string>& fixed = model.impl().program->graph().fixed_inputs;
  require(std::find(fixed.begin(), fixed.end(), name) == fixed.end(),
          "input {} has an initializer, which only a plain run can replace, without a memory limit, and in a "
          "file "
          "of IR version 4 or later. Leave it out, or remove the initializer from the model",
          quote(name));
  std::vector<std::string> names;
  for (const TensorInfo& info : inputs) names.push_back(info.name);
  fail("the model has no input {}{}; it takes: {}", quote(name), did_you_mean(name, names), list_of(inputs));
}

SmallVector<Tensor, 16> order_inputs(const Model& model, const NamedTensors& given) {
  SmallVector<Tensor, 16> in(model.inputs().size());
  for (const auto& [name, x] : given) {
    Tensor& place = in[input_index(model, name)];
    if (place) fail("input {} is given twice", quote(name));
    place = x;
  }
  require_all(model.inputs(), in);
  return in;
}

std::vector<std::string> operator_names(const Model& model) {
  std::vector<std::string> names;
  for (const auto& node : model.impl().program->graph().nodes) {
    if (!node->constant) names.emplace_back(node->op->name);
  }
  return names;
}

const std::vector<TensorInfo>& Model::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return impl_->outputs; }

void within_limit(const detail::ModelImpl& model, TensorList given, FunctionRef<void()> work) {
  if (!model.budget) return work();
  Dim bytes;
  for (const Tensor& x : given) bytes += x.has_data() ? x.nbytes() : 0;
  model.budget->run(bytes.value(), work);
}

void run_model(const Model& model, TensorList in, std::span<Tensor> out, const RunOptions& options,
               const OutputSupplier* supply) {
  const detail::ModelImpl& impl = model.impl();
  if (in.size() != impl.inputs.size())
    fail("{} inputs were given, but the model takes: {}", in.size(), list_of(impl.inputs));
  require(out.size() == impl.outputs.size(), "expected room for {} outputs, found {}", impl.outputs.size(),
          out.size());
  require_all(impl.inputs, in);
  const FloatModes standard;
  const ThreadLimit limit(impl.threads);
  const ScopedValue cancelled(cancel_check(), options.cancelled ? &options.cancelled : nullptr);
  if (impl.variants && impl.variants->is_needed(in)) return impl.variants->run(in, {}, out, options, supply);
  if (!impl.budget) return impl.program->run(in, out, {}, supply);
  require_room_for_inputs(impl, in);
  within_limit(impl, in, [&] {
    impl.program->run(in, out, {}, supply);
    for (const Tensor& x : out) MemoryBudget::hand_over(x);
  });
}

void Model::run(TensorList in, std::span<Tensor> out, const RunOptions& options) const {
  run_model(*this, in, out, options, nullptr);
}

NamedTensors Model::run(const NamedTensors& given, const RunOptions& options) const {
  SmallVector<Tensor, 16> out(outputs().size());
  const auto is_optional = [&](const auto& input) { return impl_->variants->is_optional(input.first); };
  if (impl_->variants && std::ranges::any_of(given, is_optional)) {
    NamedTensors optional, required;
    std::ranges::partition_copy(given, std::back_inserter(optional), std::back_inserter(required),
                                is_optional);
    impl_->variants->run(order_inputs(*this, required), optional, out, options, nullptr);
  } else {
    run(order_inputs(*this, given), out, options);
  }
  NamedTensors results;
  results.reserve(out.size());
  for (size_t i = 0; i < out.size(); ++i) results.emplace_back(outputs()[i].name, std::move(out[i]));
  return results;
}

std::future<NamedTensors> Model::run_async(NamedTensors inputs, RunOptions options) const {
  return std::async(std::launch::async,
                    [model = *this, inputs = std::move(inputs), options = std::move(options)] {
                      return model.run(inputs, options);
                    });
}

Precision parse_precision(std::string_view name) {
  if (name == "bf16") return Precision::kBFloat16;
  if (name == "tf32") return Precision::kTensorFloat32;
  if (name != "f32") fail("precision must be f32, bf16 or tf32, not {}", quote(name));
  return Precision::kFloat32;
}

SplitMode parse_split_mode(std::string_view name) {
  if (name == "view") return SplitMode::kView;
  if (name == "copy") return SplitMode::kCopy;
  if (name != "auto") fail("split must be auto, view or copy, not {}", quote(name));
  return SplitMode::kAuto;
}

}  // namespace ebb
