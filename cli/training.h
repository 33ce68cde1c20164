#pragma once

#include "commands.h"
#include "runtime/report/json.h"
#include "train/job.h"

// What `ebb train` and `ebb cost --train` share.
namespace ebb::cli {

inline train::Settings settings_of(const Options& options) {
  train::Settings settings = options.training;
  settings.model = options.model;
  settings.output = options.output.value_or("");
  settings.seed = options.seed;
  settings.memory = options.load.memory_limit;
  return settings;
}

inline Json budget_json(const train::Budget& budget) {
  return {{"weights_bytes", budget.weights},     {"optimizer_bytes", budget.optimizer},
          {"gradients_bytes", budget.gradients}, {"arena_bytes", budget.activations},
          {"data_bytes", budget.data},           {"program_bytes", budget.program},
          {"peak_bytes", budget.total()}};
}

}  // namespace ebb::cli
