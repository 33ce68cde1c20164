// Python keeps an optimiser's groups and state in dicts, which scripts read and edit. The rules are C++'s.

#include "ebb/optim.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/vector.h>

#include "fields.h"

namespace ebb::python {
namespace {

using namespace optim;

Fields fields_of(SGDOptions& o) {
  return {EBB_FIELD(lr),           EBB_FIELD(momentum), EBB_FIELD(dampening),
          EBB_FIELD(weight_decay), EBB_FIELD(nesterov), EBB_FIELD(maximize)};
}
Fields fields_of(AdamOptions& o) {
  return {EBB_FIELD(lr),
          EBB_FIELD(betas),
          EBB_FIELD(eps),
          EBB_FIELD(weight_decay),
          EBB_FIELD(amsgrad),
          EBB_FIELD(maximize),
          EBB_FIELD(decoupled_weight_decay),
          EBB_FIELD(lr_adaption),
          EBB_FIELD(lr_alpha)};
}
Fields fields_of(AdagradOptions& o) {
  return {EBB_FIELD(lr),  EBB_FIELD(lr_decay), EBB_FIELD(weight_decay), EBB_FIELD(initial_accumulator_value),
          EBB_FIELD(eps), EBB_FIELD(maximize), EBB_FIELD(rowwise)};
}

/// Checks a group's options, and updates those of `parameters` that have a gradient.
template <class Options>
void step(const nb::dict& group, TensorList parameters, nb::handle states) {
  Options options;
  for (const Field& field : fields_of(options)) field.set("Optimizer", nb::object(group[field.name]));
  validate(options);
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (!gradient) continue;
    const auto kept = nb::cast<nb::dict>(states[wrap(parameter)]);
    optim::State state = named_tensors(kept);
    update(parameter, gradient, state, options);
    for (const auto& [name, value] : state) {
      if (value) kept[name.c_str()] = wrap(value);
    }
  }
}

}  // namespace

EBB_BINDINGS(m) {
  m.def("sgd_step", &step<SGDOptions>);
  m.def("adam_step", &step<AdamOptions>);
  m.def("adagrad_step", &step<AdagradOptions>);
  m.def("step_lr", &step_lr);
  m.def("multi_step_lr", &multi_step_lr);
  m.def("cosine_annealing_lr", &cosine_annealing_lr);
  m.def("linear_lr", &linear_lr);
}

}  // namespace ebb::python
