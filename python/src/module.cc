#include <nanobind/stl/string_view.h>

#include <vector>

#include "bindings.h"
#include "ebb/system.h"
#include "platform/float_modes.h"
#include "tensor/tensor_type.h"

namespace ebb::python {
namespace {

Classes loaded_classes;
nb::handle out_of_memory_error;

std::vector<void (*)(nb::module_&)>& all_bindings() {
  static std::vector<void (*)(nb::module_&)> bindings;
  return bindings;
}

void load_classes() {
  const nb::module_ types = nb::module_::import_("ebb._types");
  const auto keep = [&](const char* name) { return nb::object(types.attr(name)).release(); };
  loaded_classes = {keep("Error"), keep("IndexingError"), keep("Size"), keep("DTYPES")};
  out_of_memory_error = keep("OutOfMemoryError");
}

void raise(nb::handle type, std::string_view message) {
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  if (text) PyErr_SetObject(type.ptr(), text.ptr());
}

void translate(const std::exception_ptr& exception, void*) {
  try {
    std::rethrow_exception(exception);
  } catch (const std::bad_alloc&) {
    raise(out_of_memory_error, "out of memory");
  } catch (const OutOfMemory& error) {
    raise(out_of_memory_error, error.what());
  } catch (const Error& error) {
    raise(classes().error, error.what());
  }
}

}  // namespace

Bindings::Bindings(void (*add)(nb::module_&)) noexcept { all_bindings().push_back(add); }

const Classes& classes() { return loaded_classes; }

std::shared_ptr<nb::object> share(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            if (nb::is_alive() && Py_IsInitialized()) {
              const nb::gil_scoped_acquire gil;
              held->reset();
            }
            held->release();
            delete held;
          }};
}

void set_python_error() noexcept {
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const OutOfMemory& error) {
    raise(out_of_memory_error, error.what());
  } catch (const Error& error) {
    raise(classes().error, error.what());
  } catch (const nb::builtin_exception& error) {
    raise(error.type() == nb::exception_type::index_error  ? classes().index_error
          : error.type() == nb::exception_type::type_error ? nb::handle(PyExc_TypeError)
                                                           : nb::handle(PyExc_ValueError),
          error.what());
  } catch (const std::bad_alloc&) {
    raise(out_of_memory_error, "out of memory");
  } catch (const std::exception& error) {
    raise(PyExc_RuntimeError, error.what());
  }
}

}  // namespace ebb::python

NB_MODULE(_ebb, m) {
  using namespace ebb;
  using namespace ebb::python;
  nb::set_leak_warnings(false);
  load_classes();
  nb::register_exception_translator(translate);
  add_tensor_type(m);
  for (const auto add : all_bindings()) add(m);

  m.def("version", &version);
  m.def("get_num_threads", &get_num_threads);
  m.def("set_num_threads", &set_num_threads, "count"_a);
  m.def(
      "set_flush_denormal",
      [](bool mode) {
        set_flush_denormal(mode);
        return true;  // As in PyTorch, this says that the CPU can.
      },
      "mode"_a);
  m.def(
      "_call_flushing_denormals",
      [](const nb::callable& function) {
        const FloatModes flushing = FloatModes::flushing_denormals();
        function();
      },
      "function"_a);
  m.def("instruction_set", &instruction_set);
  m.def("release_memory", &release_memory);
}
