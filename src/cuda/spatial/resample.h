#pragma once

#include "cuda/common/faults.h"
#include "cuda/common/strided.h"
#include "ops/spatial/axis_map.h"

namespace ebb::cuda {

struct Tap {
  int64_t input;  ///< Negative after an output's last tap.
  double weight;
};

/// The outputs that have a tap on one input lie in [outputs - before_end, end). Both start as zeros, and only
/// grow.
struct TapReaders {
  unsigned long long before_end, end;
};

/// Resizes along one axis. The taps are tabulated on the device, since the scale may be known only there. The
/// operands are the result, x without that axis, and the position along it.
struct Resample {
  AxisMap map;
  const double *scale, *start, *end;  ///< Any may be null.
  int64_t most_taps;
  Tap* taps;            ///< Scratch, with `most_taps` for each output of the map.
  TapReaders* readers;  ///< Scratch, for each input of the map. Null unless its transpose is applied.
  bool only_picks;
  double outside;  ///< The result where there are no taps.
  Array out;
  std::byte* x;
  int64_t step;  ///< Of x along the axis, in bytes.
  Strided<3> loop;
  Faults faults;
};
void run(const Resample& resample);

}  // namespace ebb::cuda
