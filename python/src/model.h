#pragma once

#include <vector>

#include "bindings.h"
#include "ebb/model.h"

namespace ebb::python {

/// A model, and its names as Python strings, so that a run has none to make.
struct LoadedModel {
  explicit LoadedModel(Model loaded);

  Model model;
  std::vector<nb::str> input_names;
  std::vector<nb::str> output_names;
};

}  // namespace ebb::python
