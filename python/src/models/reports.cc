// Cost reports and profiles. They cross as JSON, so Python sees exactly what the command prints.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "core/check.h"
#include "core/units.h"
#include "ebb/profile.h"
#include "interrupts.h"
#include "models/composites.h"
#include "models/model.h"
#include "platform/atomic_file.h"

namespace ebb::python {
namespace {

template <class T>
using ByName = std::vector<std::pair<nb::bytes, T>>;

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::string cost_json(const LoadedModel& loaded, const ByName<std::vector<nb::object>>& given) {
  NamedShapes shapes;
  for (const auto& [name, sizes] : given) {
    const Port* port = loaded.composite_input(text_of(name));
    Shape& shape =
        shapes.emplace_back(port ? loaded.model.inputs()[port->first].name : text_of(name), Shape()).second;
    for (const nb::object& size : sizes) {
      shape.push_back(nb::isinstance<nb::bytes>(size) ? Dim::symbol(text_of(nb::borrow<nb::bytes>(size)))
                                                      : Dim(nb::cast<int64_t>(size)));
    }
  }
  std::string json;
  without_gil([&](const RunOptions&) { json = to_json(cost(loaded.model, shapes)); });
  return json;
}

Profile profile_model(const LoadedModel& loaded, const ByName<nb::object>& feeds, double seconds) {
  NamedTensors inputs;
  for (const auto& [encoded, value] : feeds) {
    const std::string name = text_of(encoded);
    if (const Port* port = loaded.composite_input(name)) {
      for (auto& part : parts_of(name, to_composite(value, *port, loaded.model.inputs())))
        inputs.push_back(std::move(part));
      continue;
    }
    const Tensor* tensor = as_tensor(value);
    inputs.emplace_back(name, tensor ? tensor->detach() : from_array_like(value, "input " + quote(name)));
  }
  Profile result;
  without_gil([&](const RunOptions&) { result = profile(loaded.model, inputs, seconds); });
  return result;
}

}  // namespace

EBB_BINDINGS(m) {
  nb::class_<Profile>(m, "_Timings")
      .def("table", [](const Profile& self) { return to_string(self); })
      .def("json", [](const Profile& self) { return to_json(self); })
      .def("save_html",
           [](const Profile& self, const nb::bytes& path) { write_file(text_of(path), to_html(self)); })
      .def("save_trace",
           [](const Profile& self, const nb::bytes& path) { write_file(text_of(path), to_trace(self)); });
  nb::class_<Profiler>(m, "_Profiler").def(nb::init<>()).def("stop", &Profiler::stop);
  m.def("_cost_json", &cost_json);
  m.def("_profile_model", &profile_model);
  m.def("_parse_bytes", [](const std::string& text) { return parse_bytes(text); });
}

}  // namespace ebb::python
