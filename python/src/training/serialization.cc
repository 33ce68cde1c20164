#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "ebb/safetensors.h"
#include "fields.h"
#include "interrupts.h"

namespace ebb::python {
namespace {

/// A path need not be UTF-8, so it arrives as bytes.
std::string path_of(const nb::bytes& path) { return {path.c_str(), path.size()}; }

}  // namespace

EBB_BINDINGS(m) {
  m.def("is_safetensors", [](const nb::bytes& path) { return is_safetensors(path_of(path)); });
  m.def("save_safetensors", [](const nb::bytes& path, const nb::dict& tensors, const Metadata& metadata) {
    interruptibly([&] { save_safetensors(path_of(path), named_tensors(tensors), metadata); });
  });
  m.def("load_safetensors", [](const nb::bytes& path) {
    Metadata metadata;
    NamedTensors tensors;
    const std::string name = path_of(path);
    without_gil([&](const RunOptions&) { tensors = load_safetensors(name, &metadata); });
    return std::pair(to_dict(tensors), metadata);
  });
}

}  // namespace ebb::python
