#include "cuda/common/operands.h"
#include "cuda/spatial/resample.h"

namespace ebb::cuda {
namespace {

class Resampler {
 public:
  Resampler(const Call& call, Scratch& scratch)
      : attrs_(call.attrs.as<ResampleAttrs>()),
        map_(call),
        taps_(scratch.take<Tap>((Dim(map_.outputs()) * map_.max_taps()).value())),
        readers_(attrs_.transposed ? scratch.take<TapReaders>(map_.inputs()) : nullptr) {}

  void run(const Call& call) const {
    const Tensor &x = call.in[0], &out = call.out[0];
    const int64_t item = item_size(x.dtype());
    Ints of_x = x.strides(), of_position(of_x.size(), 0);
    const int64_t step = std::exchange(of_x[attrs_.axis], 0) * item;
    of_position[attrs_.axis] = 1;
    cuda::run(Resample{.map = map_,
                       .scale = address_of<double>(call.in[1]),
                       .start = address_of<double>(call.in[2]),
                       .end = address_of<double>(call.in[3]),
                       .most_taps = map_.max_taps(),
                       .taps = taps_,
                       .readers = readers_,
                       .only_picks = only_picks(attrs_),
                       .outside = attrs_.options.extrapolation_value,
                       .out = array_of(out),
                       .x = x.bytes(),
                       .step = step,
                       .loop = Loop(out.sizes()).add(out).add(of_x, item).add(of_position, 1).finish<3>(),
                       .faults = faults_of(call)});
  }

 private:
  const ResampleAttrs& attrs_;
  AxisMap map_;
  Tap* taps_;
  TapReaders* readers_;
};

Ints like_resized_input(Operands in, IntList sizes, const Attributes& attrs) {
  return like_inputs({in[0]}, sizes, attrs);
}

constexpr NamedKernel kResampleKernels[] = {
    {"resample", with_scratch<Resampler>({.strides = like_resized_input})}};

}  // namespace

KernelTable resample_kernels() { return kResampleKernels; }

}  // namespace ebb::cuda
