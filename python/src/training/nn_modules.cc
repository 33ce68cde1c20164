// The C++ half of every Python module. ebb/nn/_module.py holds the other half, and owns this one.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "core/check.h"
#include "ebb/nn.h"
#include "fields.h"

namespace ebb::python {
namespace {

using namespace nn;

Fields fields_of(LinearOptions& o) {
  return {EBB_FIELD(in_features), EBB_FIELD(out_features), EBB_FIELD(bias)};
}
Fields fields_of(nn::EmbeddingOptions& o) {
  return {EBB_FIELD(num_embeddings), EBB_FIELD(embedding_dim), EBB_FIELD(padding_idx), EBB_FIELD(sparse)};
}
Fields fields_of(EmbeddingBagOptions& o) {
  return {EBB_FIELD(num_embeddings),      EBB_FIELD(embedding_dim), EBB_FIELD(mode),    EBB_FIELD(sparse),
          EBB_FIELD(include_last_offset), EBB_FIELD(padding_idx),   EBB_FIELD(storage), EBB_FIELD(name)};
}
Fields fields_of(DropoutOptions& o) { return {EBB_FIELD(p)}; }
Fields fields_of(FlattenOptions& o) { return {EBB_FIELD(start_dim), EBB_FIELD(end_dim)}; }
Fields fields_of(UnflattenOptions& o) { return {EBB_FIELD(dim), EBB_FIELD(unflattened_size)}; }
Fields fields_of(LayerNormOptions& o) {
  return {EBB_FIELD(normalized_shape), EBB_FIELD(eps), EBB_FIELD(elementwise_affine), EBB_FIELD(bias)};
}
Fields fields_of(RMSNormOptions& o) {
  return {EBB_FIELD(normalized_shape), EBB_FIELD(eps), EBB_FIELD(elementwise_affine)};
}
Fields fields_of(GroupNormOptions& o) {
  return {EBB_FIELD(num_groups), EBB_FIELD(num_channels), EBB_FIELD(eps), EBB_FIELD(affine)};
}
Fields fields_of(BatchNormOptions& o) {
  return {EBB_FIELD(num_features), EBB_FIELD(eps), EBB_FIELD(momentum), EBB_FIELD(affine),
          EBB_FIELD(track_running_stats)};
}
Fields fields_of(LeakyReLUOptions& o) { return {EBB_FIELD(negative_slope)}; }
Fields fields_of(ELUOptions& o) { return {EBB_FIELD(alpha)}; }
Fields fields_of(GELUOptions& o) { return {EBB_FIELD(approximate)}; }
Fields fields_of(SoftplusOptions& o) { return {EBB_FIELD(beta), EBB_FIELD(threshold)}; }
Fields fields_of(HardtanhOptions& o) { return {EBB_FIELD(min_val), EBB_FIELD(max_val)}; }
Fields fields_of(AxisOptions& o) { return {EBB_FIELD(dim)}; }
Fields fields_of(PReLUOptions& o) { return {EBB_FIELD(num_parameters), EBB_FIELD(init)}; }
Fields fields_of(ConvOptions& o) {
  return {EBB_FIELD(in_channels),  EBB_FIELD(out_channels), EBB_FIELD(kernel_size),   EBB_FIELD(stride),
          EBB_FIELD(padding),      EBB_FIELD(dilation),     EBB_FIELD(groups),        EBB_FIELD(bias),
          EBB_FIELD(padding_mode), EBB_FIELD(same_padding), EBB_FIELD(output_padding)};
}
Fields fields_of(AvgPoolOptions& o) {
  return {EBB_FIELD(kernel_size),       EBB_FIELD(stride),          EBB_FIELD(padding), EBB_FIELD(ceil_mode),
          EBB_FIELD(count_include_pad), EBB_FIELD(divisor_override)};
}
Fields fields_of(UpsampleOptions& o) {
  return {EBB_FIELD(size), EBB_FIELD(scale_factor), EBB_FIELD(mode), EBB_FIELD(align_corners),
          EBB_FIELD(recompute_scale_factor)};
}
Fields fields_of(RecurrentOptions& o) {
  return {EBB_FIELD(input_size),  EBB_FIELD(hidden_size), EBB_FIELD(num_layers),    EBB_FIELD(bias),
          EBB_FIELD(batch_first), EBB_FIELD(dropout),     EBB_FIELD(bidirectional), EBB_FIELD(nonlinearity)};
}
Fields fields_of(RecurrentCellOptions& o) {
  return {EBB_FIELD(input_size), EBB_FIELD(hidden_size), EBB_FIELD(bias), EBB_FIELD(nonlinearity)};
}

void assign(std::string_view owner, const Fields& fields, const nb::dict& values) {
  for (const auto& [key, value] : values) {
    const auto name = nb::cast<std::string_view>(key);
    const auto field =
        std::find_if(fields.begin(), fields.end(), [&](const Field& f) { return f.name == name; });
    if (field == fields.end()) fail("{}: {} is not supported", owner, printable(name));
    field->set(owner, value);
  }
}

struct Kind {
  std::string_view name;
  const std::type_info& type;
  Module* (*make)(std::string_view name, const nb::dict& settings);
  Fields (*fields)(Module& module);
};

template <class M>
Kind kind(std::string_view name) {
  if constexpr (requires { &M::options; }) {
    return {name, typeid(M),
            [](std::string_view owner, const nb::dict& settings) -> Module* {
              decltype(M::options) options;
              assign(owner, fields_of(options), settings);
              return new M(std::move(options));
            },
            [](Module& module) { return fields_of(static_cast<M&>(module).options); }};
  } else {
    return {name, typeid(M), [](std::string_view, const nb::dict&) -> Module* { return new M; },
            [](Module&) { return Fields(); }};
  }
}

#define EBB_KIND(M) kind<M>(#M)
List<Kind> kinds() {
  static const Kind all[] = {EBB_KIND(Module),
                             EBB_KIND(Identity),
                             EBB_KIND(Linear),
                             EBB_KIND(Embedding),
                             EBB_KIND(EmbeddingBag),
                             EBB_KIND(Dropout),
                             EBB_KIND(Dropout2d),
                             EBB_KIND(Flatten),
                             EBB_KIND(Unflatten),
                             EBB_KIND(LayerNorm),
                             EBB_KIND(RMSNorm),
                             EBB_KIND(GroupNorm),
                             EBB_KIND(ReLU),
                             EBB_KIND(ReLU6),
                             EBB_KIND(Sigmoid),
                             EBB_KIND(LogSigmoid),
                             EBB_KIND(Tanh),
                             EBB_KIND(SiLU),
                             EBB_KIND(Mish),
                             EBB_KIND(SELU),
                             EBB_KIND(Hardswish),
                             EBB_KIND(Hardsigmoid),
                             EBB_KIND(LeakyReLU),
                             EBB_KIND(ELU),
                             EBB_KIND(GELU),
                             EBB_KIND(Softplus),
                             EBB_KIND(Hardtanh),
                             EBB_KIND(GLU),
                             EBB_KIND(PReLU),
                             EBB_KIND(BatchNorm1d),
                             EBB_KIND(BatchNorm2d),
                             EBB_KIND(BatchNorm3d),
                             EBB_KIND(Conv1d),
                             EBB_KIND(Conv2d),
                             EBB_KIND(Conv3d),
                             EBB_KIND(ConvTranspose1d),
                             EBB_KIND(ConvTranspose2d),
                             EBB_KIND(ConvTranspose3d),
                             EBB_KIND(AvgPool1d),
                             EBB_KIND(AvgPool2d),
                             EBB_KIND(AvgPool3d),
                             EBB_KIND(Upsample),
                             EBB_KIND(RNN),
                             EBB_KIND(GRU),
                             EBB_KIND(LSTM),
                             EBB_KIND(RNNCell),
                             EBB_KIND(GRUCell),
                             EBB_KIND(LSTMCell)};
  return all;
}

/// A class that is not listed counts as a plain Module.
const Kind& kind_of(const Module& module) {
  for (const Kind& kind : kinds()) {
    if (kind.type == typeid(module)) return kind;
  }
  return kinds()[0];
}

ModulePtr make_module(std::string_view name, const nb::dict& settings) {
  for (const Kind& kind : kinds()) {
    if (kind.name == name) return ModulePtr(kind.make(name, settings));
  }
  fail("Module: {} is not a known kind of module", quote(name));
}

nb::dict settings_of(Module& module) {
  nb::dict settings;
  for (const Field& field : kind_of(module).fields(module)) settings[field.name] = field.get();
  return settings;
}

nb::list members_of(const Module& module, nb::handle parameter_type) {
  nb::list members;
  for (const auto& [name, kind, tensor, child] : module.members()) {
    const nb::handle type = kind == Module::Member::kParameter ? parameter_type : nb::handle();
    members.append(
        nb::make_tuple(name, static_cast<int>(kind), child ? nb::cast(child) : wrap(tensor, type)));
  }
  return members;
}

template <class M>
M& as(Module& module) {
  auto* typed = dynamic_cast<M*>(&module);
  require(typed != nullptr, "Module: {} has no such method", kind_of(module).name);
  return *typed;
}

}  // namespace

EBB_BINDINGS(m) {
  using Ref = const Tensor&;
  const auto none = nb::none();
  nb::class_<Module>(m, "NativeModule")
      .def_static("make", &make_module)
      .def_rw("training", &Module::training)
      .def("kind", [](const Module& self) { return kind_of(self).name; })
      .def("settings", &settings_of)
      .def("configure",
           [](Module& self, const nb::dict& values) {
             assign(kind_of(self).name, kind_of(self).fields(self), values);
           })
      .def("members", &members_of)
      .def(
          "register_parameter",
          [](Module& self, std::string name, Ref x) {
            self.register_parameter(std::move(name), x, x && x.requires_grad());
          },
          "name"_a, "value"_a.none())
      .def("register_buffer", &Module::register_buffer, "name"_a, "value"_a.none(), "persistent"_a)
      .def(
          "register_module",
          [](Module& self, std::string name, ModulePtr child) {
            self.register_module(std::move(name), std::move(child));
          },
          "name"_a, "child"_a.none())
      .def("unregister", &Module::unregister)
      .def(
          "redirect",
          [](Module& self, const std::optional<nb::callable>& target) {
            if (!target) return self.redirect({});
            self.redirect([held = share(*target)](TensorList inputs) {
              const nb::gil_scoped_acquire gil;
              Tensors outputs;
              require(convert((*held)(to_python(inputs)), outputs),
                      "Module: a child of a built-in layer must return tensors");
              return outputs;
            });
          },
          "target"_a.none())
      .def("reset_parameters", &Module::reset_parameters)
      .def("forward", &Module::forward)
      .def("to", &Module::to)
      .def("state_dict", [](const Module& self) { return to_dict(self.state_dict()); })
      .def("load_state_dict",
           [](Module& self, const nb::dict& state, bool strict) {
             IncompatibleKeys keys = self.load_state_dict(named_tensors(state), strict);
             return std::pair(std::move(keys.missing_keys), std::move(keys.unexpected_keys));
           })
      .def(
          "run",
          [](Module& self, Ref x, Ref h, Ref c) {
            const auto [y, last] = as<RecurrentBase>(self).run(x, {h, c});
            return Tensors{y, last.h, last.c};
          },
          "x"_a, "h"_a = none, "c"_a = none)
      .def(
          "run_packed",
          [](Module& self, TensorList packed, Ref h, Ref c) {
            require(packed.size() == 4, "expected a PackedSequence");
            const auto [y, last] = as<RecurrentBase>(self).run(
                PackedSequence{packed[0], packed[1], packed[2], packed[3]}, {h, c});
            return Tensors{y.data, last.h, last.c};
          },
          "packed"_a, "h"_a = none, "c"_a = none)
      .def(
          "step",
          [](Module& self, Ref x, Ref h, Ref c) {
            const RecurrentState next = as<RecurrentCellBase>(self).step(x, {h, c});
            return std::pair(next.h, next.c);
          },
          "x"_a, "h"_a = none, "c"_a = none);
}

}  // namespace ebb::python
