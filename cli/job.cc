#include "job.h"

#include "core/check.h"
#include "formats/onnx/import/import.h"
#include "formats/onnx/wire/source.h"
#include "graph/tally.h"
#include "inputs.h"
#include "language/model.h"
#include "ops/accelerator.h"
#include "platform/clock.h"
#include "runtime/plan/footprint.h"
#include "train/dataset.h"

namespace ebb::cli {

std::vector<HeldInput> hold_inputs(const Options& options) {
  std::vector<HeldInput> held;
  held.emplace_back(options.model);
  // Finding side files takes a parse of its own, which a command that writes nothing can do without.
  std::vector<std::string> side_files;
  const bool is_prepared = !options.prepared.empty();
  if ((options.output || options.html || options.trace) &&
      !(is_prepared && names_language_model(options.model))) {
    const auto check = [&](int64_t bytes) { require_room_for_graph(bytes, options.load.memory_limit); };
    const GraphTally tally(check);
    side_files = onnx::side_files_of(options.model);
  }
  // Prepared data has been copied, and Python has checked that no output replaces it.
  const auto data_files = [&](const std::string& path) {
    return is_prepared ? std::vector<std::string>() : train::data_files(path);
  };
  for (const auto& files : {side_files, input_files(options), data_files(options.training.data),
                            data_files(options.training.validation)}) {
    for (const std::string& file : files) held.emplace_back(file);
  }
  return held;
}

std::shared_ptr<detail::ModelImpl> open_model(const Options& options) {
  if (const std::string_view text = backend_for(options.load.device).warning_for(options.load); !text.empty())
    fmt::print(stderr, "warning: {}\n", text);
  const Stopwatch opening;
  try {
    auto model = prepare_onnx(onnx::Source(options.model), options.load);
    model->load_seconds = opening.seconds();
    return model;
  } catch (const Error&) {
    rethrow_within(printable(options.model));
  }
}

void admit_inputs(const Model& model, const NamedTensors& inputs) {
  const auto ordered = order_inputs(model, inputs);
  Bindings bindings;
  model.impl().program->bind(ordered, bindings);
  std::vector<Shape> shapes;
  for (const Tensor& x : ordered) shapes.push_back(x.shape());
  require_fit(model.impl(), shapes);
}

void admit_job(const Options& options, const Model& model) {
  if (options.load.memory_limit == 0) return;
  admit_inputs(model, options.inputs.empty() ? default_inputs(options, model.inputs())
                                             : read_inputs(options, model.inputs(), numpy::Content::kTypes));
}

Job load_job(const Options& options) {
  auto opened = open_model(options);
  admit_job(options, Model(opened));
  const Model model = finish_model(std::move(opened));
  return {model, make_inputs(options, model.inputs())};
}

}  // namespace ebb::cli
