#pragma once

#include "cuda/common/strided.h"

// Where sliding windows fall on channels-last images, none of whose sizes is zero. An image with fewer than
// three spatial axes gets leading axes of size one. A tap is one position within a window.
namespace ebb::cuda {

struct SweepAxis {
  Divider input, output, stride;
  int64_t taps = 1, dilation = 1;
  int64_t pad_before = 0, pad_after = 0;

  /// The position of the input that a tap of an output's window reads. It may lie in the padding.
  EBB_PORTABLE int64_t source(int64_t out, int64_t tap) const {
    return out * stride.value() + tap * dilation - pad_before;
  }
  EBB_PORTABLE bool contains(int64_t position) const { return position >= 0 && position < input.value(); }
  /// The output whose tap reads that position of the input, or -1.
  EBB_PORTABLE int64_t reader(int64_t position, int64_t tap) const {
    int64_t out = position + pad_before - tap * dilation;
    return out >= 0 && stride.split(out) == 0 && out < output.value() ? out : -1;
  }
};

struct Pixel {
  int64_t image;
  int64_t at[3];
};

struct Sweep {
  int64_t images = 0;
  SweepAxis axes[3];

  EBB_PORTABLE int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  /// Pixels of the input, or of the output, are numbered through the whole batch.
  enum Side : bool { kInput, kOutput };
  EBB_PORTABLE const Divider& size(Side side, int axis) const {
    return side == kInput ? axes[axis].input : axes[axis].output;
  }
  EBB_PORTABLE int64_t area(Side side) const {
    return size(side, 0).value() * size(side, 1).value() * size(side, 2).value();
  }
  EBB_PORTABLE int64_t pixels(Side side) const { return images * area(side); }
  EBB_PORTABLE Pixel pixel(Side side, int64_t number) const {
    const int64_t w = size(side, 2).split(number), h = size(side, 1).split(number),
                  d = size(side, 0).split(number);
    return {number, {d, h, w}};
  }
  EBB_PORTABLE int64_t number(Side side, int64_t image, int64_t d, int64_t h, int64_t w) const {
    return ((image * size(side, 0).value() + d) * size(side, 1).value() + h) * size(side, 2).value() + w;
  }
};

}  // namespace ebb::cuda
