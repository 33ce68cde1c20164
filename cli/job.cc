#include "job.h"

#include "core/check.h"
#include "formats/onnx/import.h"
#include "inputs.h"
#include "runtime/footprint.h"
#include "runtime/stopwatch.h"

namespace ebb::cli {

std::shared_ptr<detail::ModelImpl> open_model(const Options& options) {
  if (const std::string_view text = warning_for(options.load); !text.empty())
    fmt::print(stderr, "warning: {}\n", text);
  const Stopwatch opening;
  auto model = prepare_model(import_onnx(options.model), options.load);
  model->load_seconds = opening.seconds();
  return model;
}

void admit_inputs(const Model& model, const NamedTensors& inputs) {
  const auto ordered = order_inputs(model, inputs);
  Bindings bindings;
  model.impl().program->bind(ordered, bindings);
  std::vector<Shape> shapes;
  for (const Tensor& x : ordered) shapes.push_back(x.shape());
  require_fit(model.impl(), shapes);
}

Job load_job(const Options& options) {
  auto opened = open_model(options);
  if (options.load.memory_limit > 0) {
    admit_inputs(Model(opened), options.inputs.empty()
                                    ? default_inputs(options, opened->inputs)
                                    : read_inputs(options, opened->inputs, numpy::Content::kTypes));
  }
  const Model model = finish_model(std::move(opened));
  return {model, make_inputs(options, model.inputs())};
}

}  // namespace ebb::cli
