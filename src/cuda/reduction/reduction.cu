#include "cuda/reduction/reduction.h"

#include <limits>

#include "cpu/simd/scalar_math.h"
#include "cuda/common/numbers.h"
#include "cuda/common/team.h"
#include "cuda/reduction/tree.h"

namespace ebb::cuda {
namespace {

namespace scalar = kernels::scalar;

/// T is float, or the wide type of the dtype.
template <class T>
struct Totals : Reduce {
  using State = std::conditional_t<std::is_same_v<T, float>, double, T>;
  struct Place {
    Offsets<3> at;
    T center;
  };
  struct Term {
    T x, other;
  };

  __device__ T read(std::byte* data, int64_t offset) const {
    if constexpr (std::is_floating_point_v<T>) {
      return element<T>(data, offset);
    } else {
      return load<T>({data, x.dtype}, offset);
    }
  }

  __device__ State identity() const {
    if (kind != kMax && kind != kMin) return kind == kProduct ? 1 : 0;
    if constexpr (std::is_floating_point_v<T>) {
      return kind == kMax ? -kInfinity : kInfinity;
    } else {
      const bool is_signed = is_integer(x.dtype) && !is_unsigned(x.dtype);
      const auto highest = static_cast<T>(UINT64_MAX >> (64 - 8 * item_size(x.dtype) + is_signed));
      return kind == kMin ? highest : is_signed ? ~highest : 0;
    }
  }

  __device__ Place start(int64_t result) const {
    const Offsets<3> at = kept.locate(result);
    return {at, center ? read(center, at[kOut]) : 0};
  }

  __device__ Term fetch(const Place& place, int64_t term) const {
    const Offsets<2> at = reduced.locate(term);
    return {read(x.data, place.at[kX] + at[kX]), other ? read(other, place.at[kOther] + at[kOther]) : 0};
  }

  __device__ State add(State state, const Place& place, Term term) const {
    if (kind != kSquares && kind != kDot) return join(state, term.x);
    const State offset = scalar::sub<State>(term.x, place.center);
    return join(state, scalar::mul<State>(offset, kind == kDot ? term.other : offset));
  }

  __device__ State join(State a, State b) const {
    switch (kind) {
      case kProduct: return scalar::mul(a, b);
      case kMax: return scalar::maximum(a, b);
      case kMin: return scalar::minimum(a, b);
      default: return scalar::add(a, b);
    }
  }

  __device__ void finish(const Place& place, State state) const {
    if constexpr (std::is_floating_point_v<T>) {
      element<T>(out.data, place.at[kOut]) =
          static_cast<T>(averages ? state / static_cast<double>(reduced.count) : state);
    } else {
      store(out, place.at[kOut], state);
    }
  }
};

/// The first of the extremes wins, and NaN is the extreme in both directions.
struct Extremes : Reduce {
  struct State {
    uint64_t key;
    int64_t position;
  };

  __device__ State identity() const { return {0, INT64_MAX}; }
  __device__ Offsets<3> start(int64_t result) const { return kept.locate(result); }
  __device__ State fetch(const Offsets<3>& place, int64_t term) const {
    const uint64_t key = order_key(x, place[kX] + term * reduced.strides[0][kX]);
    return {kind == kArgmax || (key == UINT64_MAX && is_floating(x.dtype)) ? key : ~key, term};
  }
  __device__ State add(State state, const Offsets<3>& /*place*/, State term) const {
    return join(state, term);
  }
  __device__ State join(State a, State b) const {
    return a.key > b.key || (a.key == b.key && a.position < b.position) ? a : b;
  }
  __device__ void finish(const Offsets<3>& place, State state) const {
    element<int64_t>(out.data, place[kOut]) = state.position;
  }
};

template <class T>
struct Scanner : Scan {
  /// Each member of a team takes one stretch of the line, and starts from the sum of those before it.
  __device__ void operator()(int64_t line, Team team) const {
    const Offsets<3> at = lines.locate(line);
    const int64_t stretch = ceil_div(length, team.size);
    const int64_t begin = team.member * stretch, end = std::min(begin + stretch, length);
    T total = kind == kProduct ? 1 : 0;
    if (team.size > 1) {
      for (int64_t i = begin; i < end; ++i) total = scalar::add(total, load<T>(x, at[1] + i * steps[1]));
      total = sum_before(total);
    }
    for (int64_t i = begin; i < end; ++i) {
      const T value = load<T>(x, at[1] + i * steps[1]);
      if (kind == kRecurrence && i > 0) total = scalar::mul(total, load<T>(factors, at[2] + i * steps[2]));
      total = kind == kProduct ? scalar::mul(total, value) : scalar::add(total, value);
      store(out, at[0] + i * steps[0], total);
    }
  }

  __device__ static T sum_before(T own) {
    T* const totals = shared_memory<T>();
    totals[thread_in_block()] = own;
    __syncthreads();
    T sum = 0;
    for (int thread = 0; thread < thread_in_block(); ++thread) sum = scalar::add(sum, totals[thread]);
    __syncthreads();
    return sum;
  }
};

template <class T>
void launch_scan(const Scan& scan) {
  // Products stay in order: stretches that overflow and underflow would give NaN where the whole does not.
  constexpr int64_t kLongLine = 1024;
  const bool shares = scan.kind == Scan::kSum && scan.length >= kLongLine && scan.lines.count < scan.length;
  const int size = shares ? kBlock : 1;
  launch_blocks(ceil_div(scan.lines.count, kBlock / size), shares ? kBlock * sizeof(T) : 0,
                ByTeam<Scanner<T>>{{scan}, scan.lines.count, size});
}

}  // namespace

void run(const Reduce& reduce) {
  const auto launch = [&](const auto& rule) { launch_reduction(rule, reduce.split, reduce.scratch); };
  if (reduce.kind == Reduce::kArgmax || reduce.kind == Reduce::kArgmin) return launch(Extremes{reduce});
  switch (reduce.x.dtype) {
    case DType::kFloat32: return launch(Totals<float>{reduce});
    case DType::kFloat64: return launch(Totals<double>{reduce});
    case DType::kUInt64: return launch(Totals<uint64_t>{reduce});
    default: return launch(Totals<int64_t>{reduce});
  }
}

void run(const Scan& scan) {
  is_floating(scan.x.dtype) ? launch_scan<double>(scan) : launch_scan<int64_t>(scan);
}

void running_sums(Array x, int64_t length, int64_t* sums) {
  run(Scan{.out = {reinterpret_cast<std::byte*>(sums), DType::kInt64},
           .x = x,
           .length = length,
           .steps = {{sizeof(int64_t), item_size(x.dtype), 0}}});
}

}  // namespace ebb::cuda
