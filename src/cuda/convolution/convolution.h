#pragma once

#include "cuda/reduction/split.h"
#include "cuda/spatial/sweep.h"

namespace ebb::cuda {

/// Relates three channels-last arrays of float32 or float64, none of them empty: an input, a weight and an
/// output. Any one is computed from the other two. The input is what a transposed convolution computes, and
/// the weight comes out as its gradient.
struct Convolution {
  enum Unknown : uint8_t { kOutput, kInput, kWeight };

  Unknown unknown;
  DType dtype;
  Sweep sweep;
  int64_t groups;
  int64_t inputs, outputs;  ///< The channels of one group.
};

struct ConvolutionArrays {
  std::byte *input, *weight, *output;
};

/// Our own kernels. They suit depthwise convolutions, and also take whatever cuDNN has no acceptable engine
/// for.
struct DirectConvolution {
  Convolution convolution;
  ConvolutionArrays arrays;
  Split split;  ///< For the weight: of its sums over the output's pixels.
  std::byte* partials;
};
void run(const DirectConvolution& direct);

}  // namespace ebb::cuda
