#include "ebb/reversible.h"

#include "bindings.h"
#include "core/check.h"

namespace ebb::python {
namespace {

Tensors as_results(const nb::object& returned) {
  if (const Tensor* only = as_tensor(returned)) return {*only};
  Tensors results;
  require(convert(returned, results), "it returned a {}; expected tensors", Py_TYPE(returned.ptr())->tp_name);
  return results;
}

decltype(Coupling::forward) as_direction(nb::object function) {
  return [callback = share(std::move(function))](const Tensor& stream, TensorList results) {
    const nb::object returned = (*callback)(stream, *to_python(results));
    require(as_tensor(returned), "its coupling must return a tensor");
    return *as_tensor(returned);
  };
}

/// From pairs of a function and its coupling, which is None for addition.
std::vector<Branch> as_branches(const nb::list& pairs) {
  std::vector<Branch> branches;
  for (const nb::handle pair : pairs) {
    Branch& branch = branches.emplace_back();
    branch.function = [callback = share(pair[0])](const Tensor& x) { return as_results((*callback)(x)); };
    if (const nb::object coupling = pair[1]; !coupling.is_none()) {
      branch.coupling = {as_direction(coupling.attr("forward")), as_direction(coupling.attr("inverse"))};
    }
  }
  return branches;
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("reversible", [](const Tensor& x, const nb::list& branches, int64_t split_dim, uint8_t memory,
                         double max_drift) {
    return reversible(x, as_branches(branches), {split_dim, ReversibleOptions::Memory{memory}, max_drift});
  });
  m.def("reversible_inverse", [](const Tensor& y, const nb::list& branches, int64_t split_dim) {
    return reversible_inverse(y, as_branches(branches), split_dim);
  });
  nb::class_<Coupling>(m, "NativeCoupling")
      .def_static("affine", &affine_coupling)
      .def_static("momentum", &momentum_coupling)
      .def("forward",
           [](const Coupling& self, const Tensor& x, TensorList results) { return self.forward(x, results); })
      .def("inverse", [](const Coupling& self, const Tensor& y, TensorList results) {
        return self.inverse(y, results);
      });
}

}  // namespace ebb::python
