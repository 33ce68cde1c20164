// What ebb/_devices.py and ebb/cuda.py are made of.

#include "devices.h"

#include <nanobind/stl/string.h>

#include <optional>

#include "ebb/device.h"
#include "interrupts.h"
#include "ops/accelerator.h"
#include "ops/device.h"

namespace ebb::python {
namespace {

/// Of a tensor, of the first in a sequence, or of a complex tensor's pairs.
std::optional<const Backend*> device_in(PyObject* object) {
  if ((PyList_Check(object) || PyTuple_Check(object)) && PySequence_Fast_GET_SIZE(object) > 0)
    object = PySequence_Fast_GET_ITEM(object, 0);
  if (const Tensor* x = as_tensor(object)) return device_holding(*x);
  if (std::string_view(Py_TYPE(object)->tp_name) != "ComplexTensor") return std::nullopt;
  return device_in(nb::object(nb::handle(object).attr("_stored")).ptr());
}

nb::dict gpu_status() {
  const DeviceStatus status = cuda_backend().status();
  nb::dict fields;
  fields["name"] = status.name;
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
           {"major", status.major},
           {"minor", status.minor},
           {"processors", status.processors},
           {"runtime_version", status.runtime_version},
           {"dnn_version", status.dnn_version},
           {"total_bytes", status.total_bytes},
           {"free_bytes", status.free_bytes},
           {"allocated_bytes", status.allocated_bytes},
           {"peak_bytes", status.peak_bytes},
           {"reserved_bytes", status.reserved_bytes},
           {"peak_reserved_bytes", status.peak_reserved_bytes},
           {"replays", status.replays}}) {
    fields[name] = value;
  }
  return fields;
}

}  // namespace

const Backend* use_gpu() {
  const Backend* gpu = &cuda_backend();
  if (!std::exchange(is_gpu_in_use, true))
    nb::module_::import_("ebb._methods.registry").attr("follow_devices")();
  return gpu;
}

const Backend* device_of_call(PyObject* const* args, size_t count, PyObject* keywords) {
  const size_t named = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  for (size_t i = 0; i < named; ++i) {
    PyObject* const value = args[count + i];
    if (value == Py_None || PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, i), "device") != 0)
      continue;
    // The function itself refuses what names no device.
    const bool names_gpu =
        PyLong_CheckExact(value) || std::string_view(nb::str(nb::handle(value)).c_str()).starts_with("cuda");
    return names_gpu ? use_gpu() : nullptr;
  }
  if (!is_gpu_in_use) return nullptr;
  const Backend* found = modes().device;
  for (size_t i = 0; i < count + named; ++i) {
    const std::optional<const Backend*> device = device_in(args[i]);
    if (device && (found = *device)) break;
  }
  return found;
}

EBB_BINDINGS(m) {
  m.def("is_on_gpu", [](const Tensor& x) { return device_holding(x) != nullptr; });
  m.def("to_gpu", [](const Tensor& x) { return move_to(x, use_gpu()); });
  m.def("to_cpu", [](const Tensor& x) { return move_to(x, nullptr); });
  m.def("to_creation_device",
        [](const Tensor& x) { return creation_device() ? move_to(x, creation_device()) : x; });
  m.def("exchange_creation_device",
        [](bool on_gpu) { return std::exchange(modes().device, on_gpu ? use_gpu() : nullptr) != nullptr; });
  m.def("creates_on_gpu", [] { return modes().device != nullptr; });
  m.def("is_gpu_available", [] { return is_available(Device::kCuda); });
  m.def("is_gpu_in_use", [] { return is_gpu_in_use; });
  m.def("gpu_status", &gpu_status);
  m.def("gpu_stream", [] { return cuda_backend().stream_handle(); });
  m.def("reset_gpu_peak", [] { cuda_backend().reset_peak(); });
  m.def("wait_for_gpu", [] { without_gil([](const RunOptions&) { synchronize(Device::kCuda); }); });
}

}  // namespace ebb::python
