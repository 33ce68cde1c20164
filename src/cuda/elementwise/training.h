#pragma once

#include "cuda/common/strided.h"

// The kernels that update training's state in place: optimisers, and the streams of reversible layers.
namespace ebb::cuda {

/// The formula of ops/elementwise/update.h over `count` adjacent elements. Unused arrays are null.
template <class T>
struct OptimizerStep {
  T* parameter;
  const T* gradient;
  T *first, *second, *largest;
  int64_t count;
  T lr, sign, weight_decay, shrink, first_decay, first_gain, second_decay, second_gain, root_scale, eps;
  bool nesterov;
};
void run(const OptimizerStep<float>& step);
void run(const OptimizerStep<double>& step);

/// The numbers of ops/elementwise/fixed_point.h, and their values as float32 or float64.
struct FixedPointNumbers {
  Array values;
  int64_t* counts;
  int16_t* exponents;
};

/// A number as it was before its unit changed.
struct OldNumber {
  int64_t index;
  int64_t count;
  int16_t exponent;
};

/// A number whose unit must change is recorded first. If there is no room for that, it is left as it was,
/// with NaN as its value, for a later launch that `resumes`.
struct FixedPointAddition {
  /// Starts as zeros. The members have the type that CUDA's atomic functions take.
  struct Outcome {
    unsigned long long wanted;     ///< The records that there would have been, given room.
    unsigned long long peak_bits;  ///< Of the largest magnitude, a double.
  };

  FixedPointNumbers numbers;
  std::byte* delta;  ///< Of the values' dtype.
  int64_t count;
  bool undoes;  ///< Then nothing is recorded, and `outcome` is not used.
  bool resumes;
  Outcome* outcome;
  OldNumber* records;
  int64_t room;
};
void run(const FixedPointAddition& addition);

struct FixedPointRestoration {
  FixedPointNumbers numbers;
  const OldNumber* records;
  int64_t count;
};
void run(const FixedPointRestoration& restoration);

struct Hash {
  const uint32_t* words;
  int64_t first;
  int64_t count;
  uint32_t* out;
};
void run(const Hash& hash);

}  // namespace ebb::cuda
