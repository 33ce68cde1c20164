#include "autograd/streams.h"

#include <atomic>
#include <cmath>
#include <limits>

#include "core/layout.h"
#include "core/parallel.h"
#include "core/visit.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "kernels/fixed_point.h"

namespace ebb::autograd {
namespace {

/// The peak lies just below this bit, so a unit is at most 2^-45 of it.
constexpr int kPeakBit = 46;
constexpr int kLargestExponent = 1000;
constexpr int64_t kGrain = 8192;

/// Row-major, and float32 or float64.
Tensor for_kernel(const Tensor& x) {
  return contiguous(
      to(x.detach(), is_floating(x.dtype()) && !is_half(x.dtype()) ? x.dtype() : DType::kFloat32));
}

}  // namespace

Streams Streams::fixed_point(TensorList values, double peak) {
  Streams streams;
  streams.dtype_ = values[0].dtype();
  const int exponent = peak > 0 ? kPeakBit - 1 - std::ilogb(peak) : kLargestExponent;
  streams.scale_ = std::ldexp(1.0, std::min(exponent, kLargestExponent));
  for (size_t i = 0; i < 2; ++i) {
    streams.precise_[i] = zeros(values[i].shape(), DType::kInt64);
    streams.add(i, values[i]);
  }
  return streams;
}

Streams Streams::floating(TensorList values) {
  Streams streams;
  streams.dtype_ = values[0].dtype();
  for (size_t i = 0; i < 2; ++i) streams.set(i, ebb::clone(to(values[i].detach(), DType::kFloat64)));
  return streams;
}

bool Streams::fits(double peak) const { return peak * scale_ < kernels::kFixedPointLimit; }

double Streams::accumulate(size_t stream, const Tensor& delta, double scale) {
  const Tensor change = for_kernel(delta);
  values_[stream] = {};  // So that its memory can serve again.
  const Tensor value = Tensor::allocate(change.dtype(), change.sizes());
  std::atomic<double> peak = 0;
  visit_real(change.dtype(), [&]<class T>() {
    parallel_for(change.numel(), kGrain, [&](int64_t begin, int64_t end) {
      const double found =
          kernels::add_fixed_point(precise_[stream].data<int64_t>() + begin, change.data<T>() + begin,
                                   value.data<T>() + begin, end - begin, scale);
      for (double known = peak; known < found && !peak.compare_exchange_weak(known, found);) {
      }
    });
  });
  values_[stream] = to(value, dtype_);
  const double largest = dtype_ == DType::kFloat16   ? 65504
                         : dtype_ == DType::kFloat64 ? std::numeric_limits<double>::max()
                                                     : std::numeric_limits<float>::max();
  return peak <= largest ? peak.load() : std::numeric_limits<double>::infinity();
}

void Streams::set(size_t stream, const Tensor& precise) {
  precise_[stream] = contiguous(precise.detach());
  values_[stream] = to(precise_[stream], dtype_);
}

Streams Streams::clone() const {
  Streams copy = *this;
  for (Tensor& precise : copy.precise_) precise = ebb::clone(precise);
  return copy;
}

double peak_of(const Tensor& x) {
  const double peak = x.numel() == 0 ? 0 : amax(abs(x.detach())).item<double>();
  return std::isnan(peak) ? std::numeric_limits<double>::infinity() : peak;
}

uint32_t fingerprint(TensorList tensors) {
  std::atomic<uint32_t> hash = 0;
  int64_t first = 0;
  for (const Tensor& tensor : tensors) {
    const Tensor x = for_kernel(tensor);
    const int64_t words = x.nbytes() / 4;
    parallel_for(words, 4 * kGrain, [&](int64_t begin, int64_t end) {
      hash += kernels::hash_words(x.bytes() + 4 * begin, first + begin, end - begin);
    });
    first += words;
  }
  return hash;
}

Sketch::Sketch(const Tensor& x) : norm_(ebb::norm(x).item<double>()) {
  const double* elements = x.data<double>();
  const auto count = static_cast<size_t>(x.numel());
  uint64_t state = 0;
  for (size_t start = 0; start < count; start += sums_.size()) {
    state = state * 6364136223846793005U + 1442695040888963407U;  // Its upper half gives 32 signs.
    for (size_t i = 0; i < std::min(sums_.size(), count - start); ++i) {
      sums_[i] += elements[start + i] * (static_cast<double>((state >> (32 + i)) & 1) - 0.5) * 2;
    }
  }
}

double Sketch::distance(const Sketch& other) const {
  double distance = 0;
  for (size_t i = 0; i < sums_.size(); ++i) distance = std::hypot(distance, sums_[i] - other.sums_[i]);
  return distance;
}

}  // namespace ebb::autograd
