#include "runtime/model.h"

#include "core/check.h"
#include "core/parallel.h"
#include "runtime/runner.h"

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

}  // namespace

std::shared_ptr<detail::ModelImpl> prepare_model(Graph graph, const LoadOptions& options) {
  const ThreadLimit limit(options.threads);
  const ScopedValue eager(modes(), Modes{.grad_enabled = false});
  auto model = std::make_shared<detail::ModelImpl>();
  model->threads = thread_count();
  model->inputs = describe_all(graph.inputs);
  model->outputs = describe_all(graph.outputs);
  model->program = std::make_unique<Program>(std::move(graph), options);
  return model;
}

Model make_model(Graph graph, const LoadOptions& options) {
  std::shared_ptr<detail::ModelImpl> model = prepare_model(std::move(graph), options);
  const ThreadLimit limit(model->threads);
  model->program->load_weights();
  return Model(std::move(model));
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

void Model::run(TensorList in, std::span<Tensor> out, const RunOptions& options) const {
  if (in.size() != inputs().size())
    fail("{} inputs were given, but the model takes: {}", in.size(), list_of(inputs()));
  require(out.size() == outputs().size(), "expected room for {} outputs, found {}", outputs().size(),
          out.size());
  for (size_t i = 0; i < in.size(); ++i) {
    if (!in[i]) fail("input {} is missing; the model takes: {}", quote(inputs()[i].name), list_of(inputs()));
  }
  const ThreadLimit limit(impl_->threads);
  const ScopedValue cancelled(run_context().cancelled, options.cancelled ? &options.cancelled : nullptr);
  impl_->program->run(in, out);
}

NamedTensors Model::run(const NamedTensors& given, const RunOptions& options) const {
  SmallVector<Tensor, 16> in(inputs().size());
  for (const auto& entry : given) {
    const auto is_named = [&](const TensorInfo& info) { return info.name == entry.first; };
    const auto found = std::find_if(inputs().begin(), inputs().end(), is_named);
    if (found == inputs().end())
      fail("the model has no input {}; it takes: {}", quote(entry.first), list_of(inputs()));
    Tensor& place = in[found - inputs().begin()];
    if (place) fail("input {} is given twice", quote(entry.first));
    place = entry.second;
  }
  SmallVector<Tensor, 16> out(outputs().size());
  run(in, out, options);
  NamedTensors results;
  results.reserve(out.size());
  for (size_t i = 0; i < out.size(); ++i) results.emplace_back(outputs()[i].name, std::move(out[i]));
  return results;
}

}  // namespace ebb
