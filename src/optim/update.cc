// The optimisers' rules: each keeps its state, and sets up the one update kernel.
#include "cpu/elementwise/update.h"

#include <cmath>

#include "core/layout.h"
#include "core/threads/parallel.h"
#include "core/visit.h"
#include "ebb/autograd.h"
#include "ebb/ops/reduction.h"
#include "ebb/optim.h"
#include "ops/device.h"
#include "ops/execute.h"
#include "ops/in_place.h"
#include "ops/movement/copy.h"
#include "ops/movement/creation.h"
#include "ops/rules.h"
#include "optim/sparse_update.h"
#include "platform/float_modes.h"

namespace ebb::optim {
namespace {

void update_on_host(const Call& call) {
  const FloatModes flushing = FloatModes::flushing_denormals();
  const UpdateRule& rule = call.attrs.as<UpdateRule>();
  visit_real(call.in[0].dtype(), [&]<class T>() {
    parallel_for(call.in[0].numel(), 8192, [&](int64_t begin, int64_t end) {
      const auto at = [&](const Tensor& x) { return x ? x.data<T>() + begin : nullptr; };
      kernels::update(kernels::UpdateArrays<T>{at(call.out[0]), at(call.in[0]), at(call.out[1]),
                                               at(call.out[2]), at(call.out[3]), end - begin},
                      rule);
    });
  });
}

// The CPU's kernel is here and not in its table, which the inference library would then have to carry.
constexpr Operator kOptimizerStep{.name = kOptimizerStepName, .kernel = {update_on_host}};

// One parameter's update in progress. The kernel wants every array dense, in one layout, of one dtype and on
// one device, so any other is copied; half types are thereby updated, and keep their state, in float32.
class Update {
 public:
  Update(std::string_view name, const Tensor& parameter, const Tensor& gradient, State& state)
      : name_(name), parameter_(parameter), state_(state) {
    require(is_floating(parameter.dtype()), "{}: cannot update a parameter of dtype {}", name,
            parameter.dtype());
    require(gradient.has_data(), "{}: expected a dense gradient", name);
    begin_write(name, parameter);
    values_ = parameter;
    if (is_half(parameter.dtype()) || !is_dense(parameter)) {
      values_ = allocate_on(device_holding(parameter), {computed_as(parameter.dtype()), parameter.shape()});
      copy_elements(parameter, values_);
    }
    gradient_ = conforming("the gradient", gradient);
  }

  const Tensor& values() const { return values_; }
  const Tensor& gradient() const { return gradient_; }

  // The state's array of that name, which starts as `initial`.
  Tensor array(const char* key, double initial = 0) {
    if (Tensor* known = find(state_, key)) {
      *known = conforming(key, *known);
      begin_write(name_, *known);
      return *known;
    }
    Tensor fresh = allocate_like_values();
    fill_(fresh, initial);
    state_.emplace_back(key, fresh);
    return fresh;
  }

  // The state's number of that name. A double counts further than any training goes.
  double& number(const char* key, double initial = 0) {
    Tensor* known = find(state_, key);
    if (!known) known = &state_.emplace_back(key, scalar_tensor(initial, DType::kFloat64)).second;
    if (known->dtype() != DType::kFloat64 || known->rank() != 0 || device_holding(*known)) {
      *known = scalar_tensor(known->item<double>(), DType::kFloat64);
    }
    begin_write(name_, *known);
    return *known->data<double>();
  }

  void run(const UpdateRule& rule, const Tensor& first, const Tensor& second = {},
           const Tensor& largest = {}) const {
    if (values_.numel() == 0) return;
    const ScopedValue unwatched(kernel_observer(), nullptr);  // It has no cost rule.
    launch_now(kOptimizerStep, {gradient_}, {values_, first, second, largest}, rule);
    if (!values_.is_same(parameter_)) copy_elements(values_, parameter_);
  }

 private:
  Tensor allocate_like_values() const {
    return allocate_on(device_holding(values_), type_of(values_), values_.strides());
  }

  Tensor conforming(std::string_view what, const Tensor& x) const {
    require(x.shape() == values_.shape(), "{}: {} has shape {}, but its parameter {}", name_, what, x.shape(),
            values_.shape());
    if (x.dtype() == values_.dtype() && same_layout(x, values_) &&
        device_holding(x) == device_holding(values_))
      return x;
    Tensor copy = allocate_like_values();
    copy_elements(x, copy);
    return copy;
  }

  const NoGrad no_grad_;
  std::string_view name_;
  const Tensor& parameter_;
  State& state_;
  Tensor values_;
  Tensor gradient_;
};

// Hypergradient descent: how far the new gradient agrees with the direction of the last step.
double agreement(const Tensor& gradient, const Tensor& direction) {
  const auto length = [](const Tensor& x) { return std::max(norm(x).item<double>(), 1e-12); };
  return sum(gradient * direction).item<double>() / (length(gradient) * length(direction));
}

AdamOptions as_adam(const AdamWOptions& o) {
  return {o.lr, o.betas, o.eps, o.weight_decay, o.amsgrad, o.maximize, true, o.lr_adaption, o.lr_alpha};
}

void require_not_negative(std::string_view name,
                          std::initializer_list<std::pair<std::string_view, double>> options) {
  for (const auto& [option, value] : options) {
    require(value >= 0 && std::isfinite(value), "{}: {} must be finite and at least 0, found {}", name,
            option, value);
  }
}

}  // namespace

Tensor* find(State& state, std::string_view name) {
  for (auto& [key, value] : state) {
    if (key == name && value) return &value;
  }
  return nullptr;
}

void update(const Tensor& parameter, const Tensor& gradient, State& state, const SGDOptions& options) {
  if (goes_by_rows(parameter, gradient, options)) return update_by_rows(parameter, gradient, options);
  const Tensor dense = to_dense(gradient);
  Update step("SGD", parameter, dense, state);
  const UpdateRule rule{.lr = options.lr,
                        .sign = options.maximize ? -1.0 : 1.0,
                        .weight_decay = options.weight_decay,
                        .first_decay = options.momentum,
                        .first_gain = find(state, "momentum_buffer") ? 1 - options.dampening : 1,
                        .nesterov = options.nesterov};
  step.run(rule, options.momentum != 0 ? step.array("momentum_buffer") : Tensor());
}

void update(const Tensor& parameter, const Tensor& gradient, State& state, const AdamOptions& options) {
  Update step("Adam", parameter, gradient, state);
  const auto [beta1, beta2] = options.betas;
  double& count = step.number("step");
  const Tensor first = step.array("exp_avg");
  const Tensor second = step.array("exp_avg_sq");
  const Tensor largest = options.amsgrad ? step.array("max_exp_avg_sq") : Tensor();
  const double sign = options.maximize ? -1 : 1;
  const double coupled_decay = options.decoupled_weight_decay ? 0 : options.weight_decay;
  const auto root_scale = [&, beta = beta2] { return 1 / std::sqrt(1 - std::pow(beta, count)); };
  double lr = options.lr;
  if (options.lr_adaption) {
    double& scale = step.number("lr_scale", 1);
    if (count > 0) {
      scale *= 1 + options.lr_alpha *
                       agreement(sign * step.gradient() + coupled_decay * step.values(),
                                 first / (root_scale() * sqrt(largest ? largest : second) + options.eps));
    }
    lr *= scale;
  }
  ++count;
  step.run({.lr = lr / (1 - std::pow(beta1, count)),
            .sign = sign,
            .weight_decay = coupled_decay,
            .shrink = 1 - lr * (options.weight_decay - coupled_decay),
            .first_decay = beta1,
            .first_gain = 1 - beta1,
            .second_decay = beta2,
            .second_gain = 1 - beta2,
            .root_scale = root_scale(),
            .eps = options.eps},
           first, second, largest);
}

void update(const Tensor& parameter, const Tensor& gradient, State& state, const AdamWOptions& options) {
  update(parameter, gradient, state, as_adam(options));
}

void update(const Tensor& parameter, const Tensor& gradient, State& state, const AdagradOptions& options) {
  if (goes_by_rows(parameter, gradient, options)) return update_by_rows(parameter, gradient, state, options);
  Update step("Adagrad", parameter, to_dense(gradient), state);
  double& count = step.number("step");
  const Tensor squares = step.array("sum", options.initial_accumulator_value);
  step.run({.lr = options.lr / (1 + count * options.lr_decay),
            .sign = options.maximize ? -1.0 : 1.0,
            .weight_decay = options.weight_decay,
            .eps = options.eps},
           {}, squares);
  ++count;
}

void validate(const SGDOptions& o) {
  require_not_negative("SGD", {{"lr", o.lr}, {"momentum", o.momentum}, {"weight_decay", o.weight_decay}});
  require(!o.nesterov || (o.momentum > 0 && o.dampening == 0),
          "SGD: nesterov needs a momentum and no dampening");
}

void validate(const AdamOptions& o) {
  require_not_negative("Adam", {{"lr", o.lr}, {"eps", o.eps}, {"weight_decay", o.weight_decay}});
  for (const double beta : {o.betas.first, o.betas.second}) {
    require(beta >= 0 && beta < 1, "Adam: betas must be in [0, 1), found {}", beta);
  }
  require(o.lr_alpha >= 0 && o.lr_alpha < 1, "Adam: lr_alpha must be in [0, 1), found {}", o.lr_alpha);
}

void validate(const AdamWOptions& o) { validate(as_adam(o)); }

void validate(const AdagradOptions& o) {
  require_not_negative("Adagrad", {{"lr", o.lr},
                                   {"lr_decay", o.lr_decay},
                                   {"weight_decay", o.weight_decay},
                                   {"initial_accumulator_value", o.initial_accumulator_value},
                                   {"eps", o.eps}});
}

}  // namespace ebb::optim
