#include <cstdio>
#include <set>

#include "autograd/backward.h"
#include "autograd/tape.h"
#include "ebb/autograd.h"
#include "ebb/func.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/execute.h"
#include "ops/in_place.h"
#include "ops/movement/creation.h"
#include "ops/random/random.h"
#include "ops/rules.h"
#include "ops/transform.h"

namespace ebb::func {
namespace {

/// One running call of vmap. Its tensors wrap others that have one more axis, the first.
class Level final : public WriteInterceptor, public std::enable_shared_from_this<Level> {
 public:
  Level(Dim size, const VmapOptions& options) : size_(std::move(size)), warn_(options.warn) {
    level = outer ? outer->level + 1 : 1;
  }

  /// The innermost level that is running on this thread, or null.
  static Level*& innermost() {
    thread_local Level* current = nullptr;
    return current;
  }

  Tensor wrap(Tensor inner) {
    if (!inner) return {};
    Tensor x = placeholder({inner.dtype(), inner.shape().without(0)});
    x.impl().proxy = std::make_shared<Batched>(shared_from_this(), std::move(inner));
    return x;
  }

  /// x with this level's axis in front. If x is not batched at this level, it is repeated along that axis.
  Tensor unwrap(const Tensor& x) const {
    if (!x) return {};
    return owns(x) ? wrapper_of(x)->inner : expand(x, x.shape().inserting(0, size_));
  }

  Tensors intercept(const Operator& op, Operands in, const Attributes& attrs) override {
    require_running(op.name);
    const Types types = infer_types(op, in, attrs);  // So that errors speak of one slice.
    Tensors inner;
    SmallVector<bool, 8> is_batched;
    for (const Tensor& x : in) {
      is_batched.push_back(owns(x));
      inner.push_back(is_batched.back() ? wrapper_of(x)->inner : x);
    }
    const Batch batch{op, inner, is_batched, attrs, size_};
    Tensors results = op.batch ? op.batch(batch) : loop(batch, types);
    for (Tensor& result : results) result = wrap(std::move(result));
    return results;
  }

  void assign(std::string_view op, const Tensor& x, const Tensor& value) override {
    require_running(op);
    require(owns(x), "{}: vmap cannot write a value for each slice into a tensor that all slices share", op);
    ebb::assign(op, unwrap(x), unwrap(value));
  }

  Level* const outer = innermost();  ///< Valid while this level is running.

 private:
  struct Batched final : Wrapper {
    Batched(std::shared_ptr<Level> owner, Tensor slices) : owner(std::move(owner)) {
      interceptor = this->owner.get();
      inner = std::move(slices);
    }
    Tensor wrap(Tensor other) const override { return owner->wrap(std::move(other)); }

    std::shared_ptr<Level> owner;
  };

  bool owns(const Tensor& x) const { return x && x.impl().proxy && x.impl().proxy->interceptor == this; }

  void require_running(std::string_view op) const {
    const Level* running = innermost();
    while (running && running != this) running = running->outer;
    require(running, "{}: a tensor has escaped from the function that vmap called; return it instead", op);
  }

  Tensors loop(const Batch& batch, const Types& types) {
    if (warned_.insert(&batch.op).second) {
      const std::string message =
          fmt::format("vmap: {} has no batching rule, so it runs in a loop, which is slower", batch.op.name);
      warn_ ? warn_(message) : fmt::print(stderr, "warning: {}\n", message);
    }
    std::vector<Tensors> slices;
    for (size_t i = 0; i < batch.in.size(); ++i) {
      slices.push_back(batch.is_batched[i] ? unbind(batch.in[i]) : Tensors(size_.value(), batch.in[i]));
    }
    std::vector<Tensors> pieces(types.size());
    for (int64_t sample = 0; sample < size_.value(); ++sample) {
      Tensors in;
      for (const Tensors& input : slices) in.push_back(input[sample]);
      const Tensors out = apply_all(batch.op, in, batch.attrs);
      for (size_t i = 0; i < out.size(); ++i) pieces[i].push_back(out[i]);
    }
    const OnDeviceOf beside(batch.in[0]);
    Tensors results;
    for (size_t i = 0; i < types.size(); ++i) {
      results.push_back(size_ == 0 ? zeros(types[i].shape.inserting(0, 0), types[i].dtype)
                                   : stack(pieces[i]));
    }
    return results;
  }

  Dim size_;
  decltype(VmapOptions::warn) warn_;
  std::set<const Operator*> warned_;
};

/// Unwraps x through `level` and all outer levels, applies `change`, and wraps the result again.
Tensor beneath(Level* level, const Tensor& x, FunctionRef<Tensor(const Tensor&)> change) {
  return level ? level->wrap(beneath(level->outer, level->unwrap(x), change)) : change(x);
}

/// A tensor of its own to differentiate by. If x has a history, gradients can go on into it.
Tensor new_variable(const Tensor& x) {
  require(is_floating(x.dtype()), "grad: cannot differentiate by a tensor of dtype {}", x.dtype());
  return is_grad_enabled() && x.requires_grad() ? autograd::passed_through(x) : x.detach().requires_grad_();
}

}  // namespace

Tensors vmap(const Function& function, TensorList inputs, const VmapOptions& options) {
  require(!inputs.empty(), "vmap: there is no input to map over");
  for (const Tensor& x : inputs) {
    require(x.rank() > 0, "vmap: cannot map over a tensor with no dimensions");
    require(may_equal(x.extent(0), inputs[0].extent(0)), "vmap: the mapped dimensions have sizes {} and {}",
            inputs[0].extent(0), x.extent(0));
  }
  const Dim size = inputs[0].extent(0);
  const auto level = std::make_shared<Level>(size, options);
  const ScopedValue running(Level::innermost(), level.get());
  const ScopedValue counted(modes().transforms, level->level);
  const RandomScope randomness([&](const Tensor& key) {
    require(options.randomness != VmapOptions::Randomness::kError,
            R"(vmap: the function draws random numbers; set randomness to "same" or "different")");
    if (options.randomness == VmapOptions::Randomness::kSame) return key;
    constexpr int64_t kOdd = 0x2545f4914f6cdd1d;  // Spreads the slices' keys far apart.
    const OnDeviceOf beside(key);
    return level->wrap(key + unsqueeze(arange(0, size) * kOdd, 1));
  });

  Tensors slices;
  for (const Tensor& x : inputs) slices.push_back(level->wrap(x));
  Tensors outputs = function(slices);
  for (Tensor& output : outputs) output = level->unwrap(output);
  return outputs;
}

// The tape sees unwrapped tensors, of which vmap's slices are independent parts. So if each slice has its own
// copy of the inputs, which an expanded view gives for free, one backward pass finds all their gradients.
Gradients grad(const Function& function, TensorList inputs) {
  Level* const level = Level::innermost();
  const bool outer_records = is_grad_enabled();
  const uint64_t start = autograd::Step::now();
  Tensors arguments;
  Tensors variables;
  for (const Tensor& x : inputs) {
    arguments.push_back(beneath(level, x, &new_variable));
    variables.push_back(physical(arguments.back()));
  }

  const GradMode recording(true);
  Tensors outputs = function(arguments);
  require(!outputs.empty() && outputs[0], "grad: the function must return a tensor");
  require(outputs[0].rank() == 0, "grad: the function must return a scalar, not shape {}",
          outputs[0].shape());
  const Tensor values = physical(beneath(level, outputs[0], [](const Tensor& x) { return x; }));

  Tensors bare_outputs;
  for (const Tensor& x : outputs) bare_outputs.push_back(x ? physical(x) : x);
  const bool nested = outer_records && !autograd::frontier(bare_outputs, start).empty();
  Tensors gradients(variables.size());
  if (values.requires_grad() && !variables.empty()) {
    gradients = autograd::grad({values}, variables,
                               {move_to(ones(values.shape(), values.dtype()), device_holding(values))},
                               {.create_graph = nested, .allow_unused = true});
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    const OnDeviceOf beside(variables[i]);
    const Tensor found = gradients[i] ? gradients[i] : zeros(variables[i].shape(), variables[i].dtype());
    gradients[i] = beneath(level, arguments[i], [&](const Tensor&) { return found; });
  }
  for (Tensor& x : outputs) {
    if (x && !nested) x = x.detach();
  }
  return {std::move(gradients), std::move(outputs)};
}

}  // namespace ebb::func
