#pragma once

#include "cuda/common/faults.h"
#include "cuda/common/strided.h"

// The CPU's random numbers: see cpu/random/random.h. Normal ones agree to rounding, and the others exactly. A
// key is two words on the device, so that a replayed graph can be given a new one.
namespace ebb::cuda {

struct Draw {
  enum Distribution : uint8_t { kUniform, kNormal, kInteger };

  const int64_t* key;
  Distribution distribution;
  Array out;
  int64_t count;
  int bits;           ///< For kUniform: the precision of the dtype.
  int64_t low, high;  ///< For kInteger.
};
void run(const Draw& draw);

struct Dropout {
  const int64_t* key;
  Array out;
  std::byte* x;
  int64_t count;
  uint32_t threshold;  ///< An element is dropped if its word is below this.
  double scale;
};
void run(const Dropout& dropout);

/// Checks rows of weights, and divides each by its sum.
struct Probabilities {
  Array weights;
  double* out;
  int64_t rows, length;
  int64_t needed;  ///< The fewest positive weights that a row may have.
  Faults faults;
};
void run(const Probabilities& probabilities);

}  // namespace ebb::cuda
