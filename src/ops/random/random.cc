#include "ops/random/random.h"

#include <atomic>
#include <cmath>

#include "ebb/ops/in_place.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ops/backend.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/movement/creation.h"
#include "ops/movement/view.h"

namespace ebb {
namespace {

std::atomic<uint64_t> generator_seed = 0;
std::atomic<uint64_t> generator_stream = 0;
thread_local RandomScope* innermost_scope = nullptr;

Types key_shape(Operands, const Attributes&) { return Type{DType::kInt64, {2}}; }

void key_kernel(const Call& call) {
  int64_t* key = call.out[0].data<int64_t>();
  key[0] = static_cast<int64_t>(generator_seed.load());
  key[1] = static_cast<int64_t>(generator_stream++);
}

Types random_shape(Operands, const Attributes& attrs) { return attrs.as<RandomAttrs>().type; }

Tensors dropout_gradient(const Backward& backward) {
  return {apply(kDropout, {backward.grads[0], backward.in[1]}, backward.attrs), {}};
}

Tensors dropout_batch(const Batch& batch) {
  if (batch.is_batched[1]) return batch_one_by_one(batch);
  const Tensor& x = batch.in[0];
  return {x * apply(kDropout, {uniform_value(x.shape().without(0), 1, x.dtype()), batch.in[1]}, batch.attrs)};
}

Types probabilities_shape(Operands in, const Attributes&) {
  require(in[0].rank() > 0 && in[0].extent(-1) != 0, "multinomial: the weights {} have nothing to draw from",
          in[0].shape());
  return Type{DType::kFloat64, in[0].shape()};
}

Tensor draw(RandomAttrs attrs) {
  return apply(kRandom, {move_to(next_random_key(), creation_device())}, std::move(attrs));
}

Tensor draw_floating(std::string_view op, RandomAttrs::Distribution distribution, const Shape& shape,
                     DType dtype) {
  require(is_floating(dtype), "{}: the dtype must be floating, not {}", op, dtype);
  return draw({distribution, {dtype, shape}});
}

// The integers that a dtype holds, all of them exactly.
std::pair<int64_t, int64_t> exact_range(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  if (is_floating(dtype)) {
    const int64_t limit = int64_t{1} << significant_bits(dtype);
    return {-limit, limit};
  }
  const int64_t highest = INT64_MAX >> (64 - 8 * item_size(dtype));
  if (!is_unsigned(dtype)) return {-highest - 1, highest};
  return {0, dtype == DType::kUInt64 ? highest : 2 * highest + 1};
}

}  // namespace

/// Impure: takes the generator's next key, as int64[2].
constexpr Operator kRandomKey{.name = "random_key",
                              .shape = key_shape,
                              .cost = traffic,
                              .kernel = from_host<key_kernel>(),
                              .pure = false};
constexpr Operator kRandom{.name = "random",
                           .dtypes = only(DType::kInt64),
                           .shape = random_shape,
                           .cost = traffic,
                           .batch = batch_one_by_one};
constexpr Operator kDropout{.name = "dropout",
                            .dtypes = kFloating,
                            .shape = same_type,
                            .cost = per_output<1>,
                            .widens_halves = true,
                            .gradient = dropout_gradient,
                            .saves_inputs = positions(1),
                            .batch = dropout_batch};
/// Checks rows of weights, and scales each to add up to one, in float64.
constexpr Operator kProbabilities{.name = "multinomial",
                                  .dtypes = kFloating,
                                  .shape = probabilities_shape,
                                  .cost = per_output<2>,
                                  .batch = batch_broadcasting};

RandomScope::RandomScope(Tensors& keys, Mode mode) : outer_(innermost_scope) {
  if (mode == kRecord) {
    next_ = [this, &keys] { return keys.emplace_back(next_key(outer_)); };
  } else {
    next_ = [&keys, used = size_t{0}]() mutable {
      require(used < keys.size(), "a recomputation draws more random tensors than the {} of its first run",
              used);
      return keys[used++];
    };
  }
  innermost_scope = this;
}

RandomScope::RandomScope(std::function<Tensor(const Tensor& key)> derive) : outer_(innermost_scope) {
  next_ = [this, derive = std::move(derive)] { return derive(next_key(outer_)); };
  innermost_scope = this;
}

RandomScope::~RandomScope() { innermost_scope = outer_; }

Tensor RandomScope::next_key(RandomScope* scope) { return scope ? scope->next_() : apply(kRandomKey, {}); }

Tensor next_random_key() { return RandomScope::next_key(innermost_scope); }

void manual_seed(uint64_t seed) {
  generator_seed = seed;
  generator_stream = 0;
}

Tensor get_rng_state() {
  return Tensor::of<int64_t>(
      {static_cast<int64_t>(generator_seed.load()), static_cast<int64_t>(generator_stream.load())});
}

void set_rng_state(const Tensor& state) {
  if (type_of(state) != Type{DType::kInt64, {2}}) {
    fail("set_rng_state: expected the int64[2] of get_rng_state, found {}", to_string(type_of(state)));
  }
  const std::vector<int64_t> words = state.to_vector<int64_t>();
  generator_seed = static_cast<uint64_t>(words[0]);
  generator_stream = static_cast<uint64_t>(words[1]);
}

Tensor rand(const Shape& shape, DType dtype) {
  return draw_floating("rand", RandomAttrs::kUniform, shape, dtype);
}
Tensor randn(const Shape& shape, DType dtype) {
  return draw_floating("randn", RandomAttrs::kNormal, shape, dtype);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype) {
  require(low < high, "randint: the range [{}, {}) is empty", low, high);
  const auto [least, most] = exact_range(dtype);
  require(low >= least && high - 1 <= most, "randint: the range [{}, {}) does not fit in {}", low, high,
          dtype);
  return draw({RandomAttrs::kInteger, {dtype, shape}, low, high});
}

Tensor randperm(int64_t count) {
  require(count >= 0, "randperm: the count {} is negative", count);
  return argsort(randint(0, INT64_MAX, {count}));
}

Tensor bernoulli(const Tensor& p) {
  const OnDeviceOf beside(p);
  return to(lt(draw_floating("bernoulli", RandomAttrs::kUniform, p.shape(), computed_as(p.dtype())), p),
            p.dtype());
}

Tensor multinomial(const Tensor& weights, int64_t num_samples, bool replacement) {
  require(num_samples > 0, "multinomial: the number of samples must be positive, not {}", num_samples);
  const OnDeviceOf beside(weights);
  const Tensor p = apply(kProbabilities, {weights}, ProbabilitiesAttrs{replacement ? 1 : num_samples});
  if (!replacement) {
    // Each position draws an exponential time whose rate is its weight, and those with the shortest times are
    // chosen.
    require(!known_less(p.extent(-1), num_samples), "multinomial: cannot draw {} of {} without replacement",
            num_samples, p.extent(-1));
    const Tensor time = maximum(-log1p(-rand(p.shape(), DType::kFloat64)), 0x1p-60);
    return topk(p / time, num_samples).second;
  }
  const Tensor cumulative = cumsum(p, -1);
  const Tensor fraction = 1 - rand(p.shape().with(p.rank() - 1, num_samples), DType::kFloat64);
  return searchsorted(cumulative, fraction * narrow(cumulative, -1, -1, 1));
}

Tensor dropout(const Tensor& x, double p, bool training) {
  require(p >= 0 && p <= 1, "dropout: the probability must be between 0 and 1, not {}", p);
  // Not written with `?:`, inside which GCC 12 destroys the braced list below too early.
  if (!training || p == 0) return x;
  return as_elementwise(apply(kDropout, {x, move_to(next_random_key(), device_holding(x))}, DropoutAttrs{p}),
                        {x});
}

const Tensor& uniform_(const Tensor& x, double from, double to) {
  require(from <= to && std::isfinite(to - from), "uniform_: [{}, {}) is not a finite range", from, to);
  const OnDeviceOf beside(x);
  return copy_(x,
               draw_floating("uniform_", RandomAttrs::kUniform, x.shape(), x.dtype()) * (to - from) + from);
}

const Tensor& normal_(const Tensor& x, double mean, double std) {
  require(std >= 0, "normal_: the standard deviation must not be negative, but is {}", std);
  const OnDeviceOf beside(x);
  return copy_(
      x, draw_floating("normal_", RandomAttrs::kNormal, x.shape(), computed_as(x.dtype())) * std + mean);
}

}  // namespace ebb
