#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ebb/tensor.h"

namespace ebb::train {

/// A fine-tuning job, as the command's flags give it. docs/fine-tuning.md explains each.
struct Settings {
  std::string model;
  std::string data;
  std::string validation;
  std::string output;
  std::vector<std::string> freeze;
  std::vector<std::string> train;
  std::vector<std::string> untie;
  int64_t lora = 0;  ///< The rank of the adapters, or 0 for none.
  std::optional<double> lora_alpha;

  std::string loss;  ///< Empty for whichever suits the model.
  std::optional<int64_t> class_axis;
  std::string optimizer = "adamw";
  double lr = 1e-4;
  std::optional<double> weight_decay;
  double momentum = 0;
  std::string schedule = "constant";
  int64_t warmup = 0;
  double clip = 0;

  int64_t batch = 32;
  int64_t accumulate = 1;
  std::optional<int64_t> steps;
  int64_t epochs = 1;
  uint64_t seed = 0;
  int64_t memory = 0;
  Device device = Device::kCpu;

  std::string checkpoint;
  int64_t checkpoint_every = 0;
  bool resume = false;
  bool overwrite = false;

  int ranks = 1;
  int rank = 0;
};

inline double lora_alpha(const Settings& settings) {
  return settings.lora_alpha.value_or(2 * static_cast<double>(settings.lora));
}

}  // namespace ebb::train
