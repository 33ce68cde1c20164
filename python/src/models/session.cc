// What ebb.onnxruntime needs beyond a loaded model.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "arrays.h"
#include "core/check.h"
#include "formats/onnx/import/import.h"
#include "formats/onnx/wire/declarations.h"
#include "interrupts.h"
#include "models/model.h"
#include "runtime/run/chosen_outputs.h"
#include "runtime/run/model.h"
#include "runtime/run/variants.h"

namespace ebb::python {
namespace {

/// Each is a name, a type, and a shape or None. A size is a number, a name or None.
nb::list list_declarations(const std::vector<onnx::Declaration>& declarations) {
  nb::list listed;
  for (const auto& [name, type, shape] : declarations) {
    nb::list sizes;
    for (const auto& [size, symbol] : shape.value_or(std::vector<onnx::Dimension>())) {
      sizes.append(size >= 0        ? nb::object(nb::int_(size))
                   : symbol.empty() ? nb::none()
                                    : nb::object(decode(symbol)));
    }
    listed.append(nb::make_tuple(decode(name), type, shape ? nb::object(sizes) : nb::none()));
  }
  return listed;
}

/// The fields of ModelMetadata.
nb::dict describe_file(const onnx::Metadata& metadata) {
  nb::dict fields;
  fields["producer_name"] = decode(metadata.producer);
  fields["graph_name"] = decode(metadata.name);
  fields["domain"] = decode(metadata.domain);
  fields["description"] = decode(metadata.description);
  fields["graph_description"] = decode(metadata.graph_description);
  fields["custom_metadata_map"] = properties_of(metadata);
  if (metadata.has_version) fields["version"] = metadata.version;
  return fields;
}

/// Returns the model, its metadata, its declared inputs and outputs, and the names of the optional inputs. A
/// model in `data` may have side files if `side_folder` is not empty.
nb::tuple load_session(const nb::bytes& data, bool is_path, const nb::bytes& side_folder, int threads,
                       const std::vector<std::pair<std::string, nb::object>>& initializers) {
  NamedTensors replacements;
  for (const auto& [name, array] : initializers)
    replacements.emplace_back(name, from_array_like(array, name));
  const std::string_view bytes(data.c_str(), data.size());
  const std::string folder(side_folder.c_str(), side_folder.size());
  const std::shared_ptr<const void> owner = share(data);
  std::optional<Model> model;
  onnx::Metadata metadata;
  onnx::Declarations declared;
  without_gil([&](const RunOptions&) {
    const onnx::Source source = is_path ? onnx::Source(std::string(bytes))
                                        : onnx::Source(std::as_bytes(std::span(bytes)), owner, folder);
    model = finish_model(prepare_onnx(source, {.threads = threads}, std::move(replacements)));
    metadata = onnx::read_metadata(source);
    declared = onnx::read_declarations(source);
  });
  nb::list optional;
  if (const auto& variants = model->impl().variants) {
    for (const TensorInfo& input : variants->optional_inputs()) optional.append(decode(input.name));
  }
  return nb::make_tuple(LoadedModel(std::move(*model)), describe_file(metadata),
                        list_declarations(declared.inputs), list_declarations(declared.outputs), optional);
}

struct StopFlag {
  std::atomic<bool> is_raised = false;
};

}  // namespace

EBB_BINDINGS(m) {
  m.def("load_session", &load_session, "data"_a, "is_path"_a, "side_folder"_a, "threads"_a, "initializers"_a);
  m.def("choose_outputs", [](const LoadedModel& loaded, const std::vector<size_t>& positions) {
    std::vector<size_t> parts;
    for (const size_t position : positions) {
      const Port& port = loaded.output_ports.at(position);
      for (size_t part = port.first; part < port.end(); ++part) parts.push_back(part);
    }
    return LoadedModel(choose_outputs(loaded.model, parts));
  });
  nb::class_<StopFlag>(m, "StopFlag")
      .def(nb::init<>())
      .def("get", [](const StopFlag& self) { return self.is_raised.load(); })
      .def("set", [](StopFlag& self, bool is_raised) { self.is_raised = is_raised; })
      .def("watching", [](const StopFlag& self, nb::handle function, nb::handle argument) {
        const ScopedValue watching(stop_flag(), &self.is_raised);
        return function(argument);
      });
}

}  // namespace ebb::python
