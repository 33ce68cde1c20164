#pragma once

#include <vector>

#include "bindings.h"
#include "ebb/model.h"
#include "formats/composite.h"
#include "formats/onnx/wire/source.h"

namespace ebb::python {

/// A file may hold any bytes as a name.
nb::str decode(const std::string& text);
/// The keys and values that a file holds for its readers.
nb::dict properties_of(const onnx::Metadata& metadata);

/// A model, and its names as Python strings, so that a run has none to make.
struct LoadedModel {
  explicit LoadedModel(Model loaded);

  /// Null unless an input of this name holds strings, or is no tensor.
  const Port* composite_input(std::string_view name) const;

  Model model;
  std::vector<Port> input_ports;
  std::vector<Port> output_ports;
  std::vector<nb::str> input_names;
  std::vector<nb::str> output_names;
  onnx::Metadata metadata;
};

}  // namespace ebb::python
