#include "cuda/elementwise/training.h"

#include "cpu/simd/scalar_math.h"
#include "cuda/common/numbers.h"
#include "cuda/common/team.h"
#include "ops/elementwise/fixed_point_math.h"

namespace ebb::cuda {
namespace {

template <class T>
struct Stepper {
  OptimizerStep<T> s;

  __device__ void operator()(int64_t i) const {
    // Everything is loaded first: the compiler may not move a load past a store that could alias it.
    const T parameter = s.parameter[i];
    T g = s.sign * s.gradient[i];
    T first = s.first ? s.first[i] : 0;
    T second = s.second ? s.second[i] : 0;
    if (s.weight_decay != 0) g = g + s.weight_decay * parameter;
    T direction = g;
    if (s.first) {
      s.first[i] = first = s.first_decay * first + s.first_gain * g;
      direction = s.nesterov ? g + s.first_decay * first : first;
    }
    if (s.second) {
      s.second[i] = second = s.second_decay * second + s.second_gain * g * g;
      if (s.largest) s.largest[i] = second = kernels::scalar::maximum(second, s.largest[i]);
      direction = direction / (s.root_scale * std::sqrt(second) + s.eps);
    }
    s.parameter[i] = s.shrink * parameter - s.lr * direction;
  }
};

/// The threads of a block share so many elements, and then make one atomic update between them. Those updates
/// are of integers, so their order does not matter.
constexpr int64_t kStretch = 8 * kBlock;

template <class Work>
void launch_stretches(int64_t count, const Work& work) {
  launch_blocks(ceil_div(count, kStretch), kBlock / kWarp * sizeof(double), work);
}

template <class Body>
__device__ void for_stretch(int64_t block, int64_t count, Body body) {
  const int64_t end = std::min((block + 1) * kStretch, count);
  for (int64_t i = block * kStretch + thread_in_block(); i < end; i += kBlock) body(i);
}

template <class T>
struct Adder : FixedPointAddition {
  __device__ void operator()(int64_t block) const {
    double peak = 0;
    for_stretch(block, count, [&](int64_t i) { peak = std::fmax(peak, std::abs(add(i))); });
    if (undoes) return;
    peak = Team{kBlock, thread_in_block()}.reduce(peak, [](double a, double b) { return std::fmax(a, b); });
    // Doubles that are not negative order as their bits do.
    if (thread_in_block() == 0) atomicMax(&outcome->peak_bits, std::bit_cast<unsigned long long>(peak));
  }

  __device__ double add(int64_t i) const {
    T& result = element<T>(numbers.values.data, i * int64_t{sizeof(T)});
    if (resumes && !std::isnan(result)) return 0;
    int64_t units = numbers.counts[i];
    int16_t exponent = numbers.exponents[i];
    const double change = element<T>(delta, i * int64_t{sizeof(T)});
    bool waits = false;
    const double value = fixed_point::add_one<T>(units, exponent, undoes ? -change : change, !undoes, [&] {
      if (undoes) return;
      const auto slot = static_cast<int64_t>(atomicAdd(&outcome->wanted, 1ULL));
      waits = slot >= room;
      if (!waits) records[slot] = {i, units, exponent};
    });
    result = static_cast<T>(waits ? NAN : value);
    if (waits) return 0;
    numbers.counts[i] = units;
    numbers.exponents[i] = exponent;
    return value;
  }
};

struct Restorer : FixedPointRestoration {
  __device__ void operator()(int64_t i) const {
    const OldNumber old = records[i];
    numbers.counts[old.index] = old.count;
    numbers.exponents[old.index] = old.exponent;
    store(numbers.values, old.index * item_size(numbers.values.dtype),
          static_cast<double>(old.count) * fixed_point::power_of_two(-old.exponent));
  }
};

struct Hasher : Hash {
  __device__ void operator()(int64_t block) const {
    constexpr uint32_t kOdd = 0x9e3779b1;
    uint32_t total = 0;
    for_stretch(block, count, [&](int64_t i) {
      uint32_t hash = words[i] + static_cast<uint32_t>(first + i) * kOdd;
      hash = (hash ^ (hash >> 16)) * kOdd;
      total += hash ^ (hash >> 13);
    });
    total = Team{kBlock, thread_in_block()}.sum(total);
    if (thread_in_block() == 0) atomicAdd(out, total);
  }
};

}  // namespace

void run(const OptimizerStep<float>& step) { launch_threads(step.count, Stepper<float>{step}); }
void run(const OptimizerStep<double>& step) { launch_threads(step.count, Stepper<double>{step}); }

void run(const FixedPointAddition& addition) {
  if (addition.numbers.values.dtype == DType::kFloat32)
    return launch_stretches(addition.count, Adder<float>{addition});
  launch_stretches(addition.count, Adder<double>{addition});
}

void run(const FixedPointRestoration& restoration) {
  launch_threads(restoration.count, Restorer{restoration});
}

void run(const Hash& hash) {
  check(cudaMemsetAsync(hash.out, 0, sizeof(uint32_t), stream()), "clearing a hash");
  launch_stretches(hash.count, Hasher{hash});
}

}  // namespace ebb::cuda
