#include "job.h"

#include <filesystem>

#include "core/check.h"
#include "formats/onnx/import.h"
#include "formats/onnx/patch.h"
#include "inputs.h"
#include "runtime/footprint.h"
#include "runtime/stopwatch.h"
#include "train/dataset.h"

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

void protect_inputs(const Options& options, const std::optional<std::string>& path) {
  std::error_code error;
  if (!path || !std::filesystem::is_regular_file(*path, error)) return;
  for (const auto& files : {files_of_model(options.model), train::data_files(options.training.data),
                            train::data_files(options.training.validation)}) {
    for (const std::string& file : files) {
      require(!std::filesystem::equivalent(file, *path, error), "cannot write {}: it is one of the inputs",
              printable(*path));
    }
  }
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
