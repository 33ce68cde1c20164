#include "autograd/streams.h"

#include <cmath>
#include <limits>

#include "core/layout.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/random.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/execute.h"
#include "ops/random/random.h"

namespace ebb::autograd {
namespace {

/// Row-major, and float32 or float64.
Tensor for_kernel(const Tensor& x) {
  return contiguous(
      to(x.detach(), is_floating(x.dtype()) && !is_half(x.dtype()) ? x.dtype() : DType::kFloat32));
}

/// The sums of a Sketch, by operators and so on any device. The signs depend on the size alone.
Tensor signed_sums(const Tensor& x, int64_t count) {
  const OnDeviceOf beside(x);
  Tensors keys{Tensor::of<int64_t>({0, 0})};
  const RandomScope fixed_key(keys, RandomScope::kReplay);
  const Tensor padded = cat({flatten(x.detach()), zeros({-x.numel() & (count - 1)}, x.dtype())});
  const Tensor rows = reshape(padded, {padded.numel() / count, count});
  return sum(where(lt(rand(rows.shape()), 0.5), rows, -rows), {0});
}

}  // namespace

Streams Streams::fixed_point(TensorList values) {
  Streams streams;
  streams.dtype_ = values[0].dtype();
  for (size_t i = 0; i < 2; ++i) {
    const Backend& backend = backend_of({values[i]});
    streams.precise_[i] = fill_(backend.allocate_tensor({DType::kInt64, values[i].shape()}), 0);
    streams.exponents_[i] = fill_(backend.allocate_tensor({DType::kInt16, values[i].shape()}), kNoUnit);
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

bool Streams::add(size_t stream, const Tensor& delta) {
  accumulate(stream, delta, /*undoes=*/false);
  return log_.peak <= (dtype_ == DType::kFloat16   ? 65504
                       : dtype_ == DType::kFloat64 ? std::numeric_limits<double>::max()
                                                   : std::numeric_limits<float>::max());
}

void Streams::subtract(size_t stream, const Tensor& delta) { accumulate(stream, delta, /*undoes=*/true); }

void Streams::accumulate(size_t stream, const Tensor& delta, bool undoes) {
  const Tensor change = for_kernel(delta);
  values_[stream] = {};  // So that its memory can serve again.
  const Tensor value = backend_of({change}).allocate_tensor(type_of(change));
  launch_now(kAddFixedPoint, {change}, {value, precise_[stream], exponents_[stream]},
             FixedPointAttrs{undoes, &log_});
  values_[stream] = to(value, dtype_);
}

void Streams::set(size_t stream, const Tensor& precise) {
  precise_[stream] = contiguous(precise.detach());
  values_[stream] = to(precise_[stream], dtype_);
}

Streams Streams::clone() const {
  Streams copy = *this;
  for (Tensor& precise : copy.precise_) precise = ebb::clone(precise);
  for (Tensor& exponents : copy.exponents_) exponents = exponents ? ebb::clone(exponents) : exponents;
  return copy;
}

bool is_finite(const Tensor& x) {
  return x.numel() == 0 || std::isfinite(amax(abs(x.detach())).item<double>());
}

uint32_t fingerprint(TensorList tensors) {
  uint32_t hash = 0;
  int64_t words = 0;
  for (const Tensor& tensor : tensors) {
    const Tensor x = for_kernel(tensor);
    hash += hash_words(x, std::exchange(words, words + x.nbytes() / 4)).item<uint32_t>();
  }
  return hash;
}

Sketch::Sketch(const Tensor& x) : norm_(ebb::norm(x).item<double>()) {
  if (device_holding(x)) {
    std::ranges::copy(signed_sums(x, std::ssize(sums_)).to_vector<double>(), sums_.begin());
    return;
  }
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
