#pragma once

#include <cstdint>

namespace ebb::kernels {

/// Fixed-point numbers stay below this magnitude, so that adding two cannot wrap.
inline constexpr double kFixedPointLimit = 0x1p61;

/// Adds round(delta * scale) to `sums`, and writes sums / |scale| to `values`. `scale` is a power of two, so
/// a second call with its sign changed undoes the first exactly.
///
/// Returns the largest magnitude among the deltas and values, which is infinite if a delta is NaN. If that
/// times |scale| reaches the limit, the sums are meaningless.
double add_fixed_point(int64_t* sums, const float* delta, float* values, int64_t count, double scale);
double add_fixed_point(int64_t* sums, const double* delta, double* values, int64_t count, double scale);

/// A hash of 32-bit words, of which the first has position `first`. Hashes of adjoining ranges add up to the
/// hash of the whole. Changing any one word changes it.
uint32_t hash_words(const void* words, int64_t first, int64_t count);

}  // namespace ebb::kernels
