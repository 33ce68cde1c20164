#pragma once

#include "commands.h"

namespace ebb::cli {

/// The model without its weights: it can be asked about, but not run.
std::shared_ptr<detail::ModelImpl> open_model(const Options& options);

/// Throws unless the model takes inputs of these types, within --memory.
void admit_inputs(const Model& model, const NamedTensors& inputs);

/// Throws if writing to `path` would replace the model, a side file of it, or a file of --data or
/// --validation.
void protect_inputs(const Options& options, const std::optional<std::string>& path);

struct Job {
  Model model;
  NamedTensors inputs;
};

/// Loads the model and its inputs. With --memory, it refuses before it reads a weight or an input's elements.
Job load_job(const Options& options);

}  // namespace ebb::cli
