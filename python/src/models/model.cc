#include "models/model.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <optional>

#include "arrays.h"
#include "core/check.h"
#include "ebb/state.h"
#include "formats/onnx/import/import.h"
#include "interrupts.h"
#include "models/composites.h"
#include "ops/accelerator.h"
#include "ops/device.h"
#include "ops/rules.h"
#include "platform/held_input.h"
#include "runtime/run/model.h"

namespace ebb::python {
namespace {

std::string encode(nb::handle name) {
  if (!PyUnicode_Check(name.ptr()))
    fail("run: an input's name must be a str, not {}", Py_TYPE(name.ptr())->tp_name);
  const auto bytes = nb::borrow<nb::bytes>(name.attr("encode")("utf-8", "surrogateescape"));
  return {bytes.c_str(), bytes.size()};
}

nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list described;
  for (const Port& port : ports_of(tensors)) {
    nb::list sizes;
    for (const Dim& size : port.form == Form::kTensor ? tensors[port.first].shape : Shape()) {
      sizes.append(size.is_static() ? nb::object(nb::int_(size.value())) : decode(to_string(size)));
    }
    described.append(nb::make_tuple(decode(port.name), type_name(port, tensors), nb::tuple(sizes)));
  }
  return described;
}

/// Turns feeds into tensors, and keeps their arrays alive.
class Feeder {
 public:
  /// A list takes the input's `dtype`, unless it has numbers of a higher kind, which would lose their
  /// fractions.
  Tensor operator()(std::string_view name, nb::handle value, std::optional<DType> dtype) {
    if (const Tensor* tensor = as_tensor(value)) {
      has_met_gpu_ |= device_holding(*tensor) != nullptr;
      return tensor->detach();
    }
    try {
      arrays_.push_back(usable_array(value, ""));
      if (dtype && (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()))) {
        const Tensor found = borrow_array(arrays_.back());
        if (kind_of(found.dtype()) <= kind_of(*dtype) || found.numel() == 0)
          arrays_.back() = array_in_dtype(value, *dtype, "");
      }
    } catch (const Error& error) {
      fail("input {}{}", quote(name), error.what());
    }
    return borrow_array(arrays_.back());
  }

  /// An output, as an array. It stays on the GPU, as a tensor, for a caller who gave an input there.
  nb::object deliver(const Tensor& x) const {
    if (!device_holding(x)) return to_array(x);
    return has_met_gpu_ ? wrap(x) : to_array(readable_on_host(x));
  }

 private:
  SmallVector<nb::object, 8> arrays_;
  bool has_met_gpu_ = false;
};

/// `loaded` is null where every input is a tensor of numbers.
NamedTensors named_inputs(const nb::dict& feeds, Feeder& feed, const LoadedModel* loaded = nullptr) {
  NamedTensors inputs;
  for (const nb::handle entry : feeds.items()) {
    const std::string name = encode(entry[0]);
    if (const Port* port = loaded ? loaded->composite_input(name) : nullptr) {
      for (auto& part : parts_of(name, to_composite(entry[1], *port, loaded->model.inputs())))
        inputs.push_back(std::move(part));
      continue;
    }
    try {
      inputs.emplace_back(name, feed(name, entry[1], std::nullopt));
    } catch (const Error&) {
      if (loaded) input_index(loaded->model, name);  // Strings under a misspelt name are the lesser fault.
      throw;
    }
  }
  return inputs;
}

nb::dict run_with_state(State& state, const nb::dict& feeds) {
  Feeder feed;
  const NamedTensors inputs = named_inputs(feeds, feed);
  NamedTensors outputs;
  without_gil([&](const RunOptions& options) { outputs = state.run(inputs, options); });
  nb::dict results;
  for (const auto& [name, x] : outputs) results[decode(name)] = feed.deliver(x);
  return results;
}

/// For feeds whose names are not exactly the model's: the library says what is wrong with them.
void run_by_name(const LoadedModel& loaded, const nb::dict& feeds, Feeder& feed, std::span<Tensor> outputs) {
  const NamedTensors inputs = named_inputs(feeds, feed, &loaded);
  for (size_t i = 0; i < loaded.input_ports.size(); ++i) {
    // The library would name a part of the value.
    if (const Port& port = loaded.input_ports[i]; !port.is_plain() && !feeds.contains(loaded.input_names[i]))
      fail("input {} is missing", quote(port.name));
  }
  NamedTensors results;
  without_gil([&](const RunOptions& options) { results = loaded.model.run(inputs, options); });
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = results[i].second;
}

nb::dict run(const LoadedModel& loaded, nb::handle mapping) {
  if (!PyDict_Check(mapping.ptr()) && !nb::hasattr(mapping, "keys")) {
    fail("run: expected a dict from input names to arrays, got {}", Py_TYPE(mapping.ptr())->tp_name);
  }
  const auto feeds = nb::borrow<nb::dict>(PyDict_Check(mapping.ptr()) ? nb::borrow(mapping)
                                                                      : nb::handle(&PyDict_Type)(mapping));
  const Model& model = loaded.model;
  const auto& input_names = loaded.input_names;
  const auto& output_names = loaded.output_names;
  Feeder feed;
  SmallVector<Tensor, 8> inputs;
  SmallVector<Tensor, 8> outputs(model.outputs().size());
  for (size_t i = 0; i < input_names.size(); ++i) {
    const nb::object value = nb::borrow(PyDict_GetItem(feeds.ptr(), input_names[i].ptr()));
    if (!value) break;
    if (const Port& port = loaded.input_ports[i]; port.is_plain()) {
      inputs.push_back(feed(port.name, value, model.inputs()[port.first].dtype));
    } else {
      for (const Tensor& part : to_composite(value, port, model.inputs()).parts()) inputs.push_back(part);
    }
  }
  if (inputs.size() == model.inputs().size() && input_names.size() == feeds.size()) {
    without_gil([&](const RunOptions& options) { loaded.model.run(inputs, outputs, options); });
  } else {
    run_by_name(loaded, feeds, feed, outputs);
  }
  nb::dict results;
  for (size_t i = 0; i < output_names.size(); ++i) {
    const Port& port = loaded.output_ports[i];
    if (!port.is_plain()) {
      const size_t end = i + 1 < output_names.size() ? loaded.output_ports[i + 1].first : outputs.size();
      for (size_t part = port.first; part < end; ++part) outputs[part] = readable_on_host(outputs[part]);
    }
    results[output_names[i]] =
        port.is_plain() ? feed.deliver(outputs[port.first]) : from_composite(port.read(outputs));
  }
  return results;
}

/// `source` is any object with contiguous bytes, which are not copied.
LoadedModel load_model(nb::handle source, bool is_path, const LoadOptions& options) {
  const std::string warning(backend_for(options.device).warning_for(options));
  if (!warning.empty() && PyErr_WarnEx(PyExc_RuntimeWarning, warning.c_str(), 2) < 0)
    throw nb::python_error();
  Py_buffer buffer;
  if (PyObject_GetBuffer(source.ptr(), &buffer, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  const std::string_view bytes(static_cast<const char*>(buffer.buf), static_cast<size_t>(buffer.len));
  std::optional<Model> model;
  onnx::Metadata metadata;
  without_gil([&](const RunOptions&) {
    try {
      const onnx::Source file =
          is_path ? onnx::Source(std::string(bytes)) : onnx::Source(std::as_bytes(std::span(bytes)));
      model = load_onnx(file, options);
      metadata = onnx::read_metadata(file);
    } catch (const Error&) {
      if (!is_path) throw;
      rethrow_within(printable(bytes));
    }
  });
  LoadedModel loaded(std::move(*model));
  loaded.metadata = std::move(metadata);
  return loaded;
}

}  // namespace

nb::str decode(const std::string& text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (!decoded) throw nb::python_error();
  PyUnicode_InternInPlace(&decoded);
  return nb::steal<nb::str>(decoded);
}

nb::dict properties_of(const onnx::Metadata& metadata) {
  nb::dict properties;
  for (const auto& [key, value] : metadata.properties) properties[decode(key)] = decode(value);
  return properties;
}

LoadedModel::LoadedModel(Model loaded)
    : model(std::move(loaded)),
      input_ports(ports_of(model.inputs())),
      output_ports(ports_of(model.outputs())) {
  for (const Port& input : input_ports) input_names.push_back(decode(input.name));
  for (const Port& output : output_ports) output_names.push_back(decode(output.name));
}

const Port* LoadedModel::composite_input(std::string_view name) const {
  const auto port = std::ranges::find(input_ports, name, &Port::name);
  return port == input_ports.end() || port->is_plain() ? nullptr : &*port;
}

EBB_BINDINGS(m) {
  nb::class_<HeldInput>(m, "_HeldInput").def("__init__", [](HeldInput* self, const nb::bytes& path) {
    const std::string name(path.c_str(), path.size());
    std::optional<HeldInput> held;
    without_gil([&](const RunOptions&) { held.emplace(name); });
    new (self) HeldInput(std::move(*held));
  });
  nb::class_<LoadedModel>(m, "LoadedModel")
      .def("inputs", [](const LoadedModel& self) { return describe(self.model.inputs()); })
      .def("outputs", [](const LoadedModel& self) { return describe(self.model.outputs()); })
      .def("metadata", [](const LoadedModel& self) { return properties_of(self.metadata); })
      .def("operator_names", [](const LoadedModel& self) { return operator_names(self.model); })
      .def("run", &run, "feeds"_a.none());
  nb::class_<State>(m, "NativeState")
      .def("__init__", [](State* self, const LoadedModel& loaded,
                          int64_t capacity) { new (self) State(loaded.model, capacity); })
      .def("run", &run_with_state)
      .def("length", &State::length)
      .def("truncate", &State::truncate);
  m.def(
      "load_model",
      [](nb::handle source, bool is_path, int threads, const std::string& precision, bool optimize,
         bool winograd, const std::string& split, int64_t limit, bool skip_padding, bool on_gpu) {
        return load_model(source, is_path,
                          {.threads = threads,
                           .precision = parse_precision(precision),
                           .optimize = optimize,
                           .winograd = winograd,
                           .split = parse_split_mode(split),
                           .memory_limit = limit,
                           .skip_padding = skip_padding,
                           .device = on_gpu ? Device::kCuda : Device::kCpu});
      },
      "source"_a, "is_path"_a, "threads"_a, "precision"_a, "optimize"_a, "winograd"_a, "split"_a,
      "memory_limit"_a, "skip_padding"_a = false, "on_gpu"_a = false);
}

}  // namespace ebb::python
