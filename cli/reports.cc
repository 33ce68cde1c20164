#include "commands.h"
#include "core/atomic_file.h"
#include "ebb/profile.h"
#include "inputs.h"
#include "job.h"

namespace ebb::cli {

std::string cost(const Options& options) {
  if (options.costs_training) return training_cost(options);
  const Model model(open_model(options));
  const NamedTensors inputs = options.inputs.empty()
                                  ? bind_inputs(options, model.inputs())
                                  : read_inputs(options, model.inputs(), numpy::Content::kTypes);
  admit_inputs(model, inputs);
  NamedShapes shapes;
  for (const auto& [name, x] : inputs) shapes.emplace_back(name, x.shape());
  const CostReport report = ebb::cost(model, shapes);
  return options.json ? to_json(report) : to_string(report);
}

std::string profile(const Options& options) {
  protect_inputs(options, options.html);
  protect_inputs(options, options.trace);
  const Job job = load_job(options);
  const Profile result = ebb::profile(job.model, job.inputs, options.seconds);
  if (options.html) write_file(*options.html, to_html(result));
  if (options.trace) write_file(*options.trace, to_trace(result));
  return options.json ? to_json(result) : to_string(result);
}

}  // namespace ebb::cli
