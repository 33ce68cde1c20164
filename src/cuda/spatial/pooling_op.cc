#include "cuda/common/operands.h"
#include "cuda/movement/copy.h"
#include "cuda/spatial/pooling.h"
#include "cuda/spatial/window.h"
#include "ops/spatial/pooling.h"

namespace ebb::cuda {
namespace {

/// From x to y, without places.
Pooling pooling_of(const PoolAttrs& attrs, bool is_max, const Tensor& x, const Tensor& y) {
  const Pooling::Kind kind = is_max                              ? Pooling::kMax
                             : attrs.divisor == Divisor::kInside ? Pooling::kAverageInside
                             : attrs.divisor == Divisor::kPadded ? Pooling::kAveragePadded
                                                                 : Pooling::kSum;
  return {kind,
          !attrs.adaptive_sizes.empty(),
          sweep_of(attrs.window, x.sizes(), attrs.kernel, y.sizes()),
          Divider(x.size(1)),
          x.dtype(),
          x.bytes(),
          y.bytes()};
}

template <bool kIsMax>
void pool_kernel(const Call& call) {
  Pooling pooling = pooling_of(call.attrs.as<PoolAttrs>(), kIsMax, call.in[0], call.out[0]);
  if (call.out.size() > 1) pooling.places = address_of<int64_t>(call.out[1]);
  run(pooling);
}

class MaxPoolGradient {
 public:
  MaxPoolGradient(const Call& call, Scratch& scratch) : places_(scratch.take<int64_t>(call.in[1].numel())) {}

  void run(const Call& call) const {
    if (call.in[1].numel() == 0) return fill_with_zeros(call.out[0]);
    Pooling pooling = pooling_of(call.attrs.as<PoolAttrs>(), true, call.in[0], call.in[1]);
    pooling.places = places_;
    pooling.out = nullptr;
    cuda::run(pooling);
    pooling.in = call.in[1].bytes();
    pooling.out = call.out[0].bytes();
    run_gradient(pooling);
  }

 private:
  int64_t* places_;
};

void average_gradient_kernel(const Call& call) {
  if (call.in[0].numel() == 0) return fill_with_zeros(call.out[0]);
  Pooling pooling = pooling_of(call.attrs.as<AverageGradientAttrs>().pool, false, call.out[0], call.in[0]);
  std::swap(pooling.in, pooling.out);
  run_gradient(pooling);
}

constexpr Kernel in_channels_last(void (*run)(const Call&) = nullptr) {
  return {.run = run, .strides = channels_last_output, .channels_last = kAllPositions};
}

constexpr NamedKernel kPoolingKernels[] = {
    {"max_pool", in_channels_last(pool_kernel<true>)},
    {"max_pool_with_indices", in_channels_last(pool_kernel<true>)},
    {"average_pool", in_channels_last(pool_kernel<false>)},
    {"max_pool_gradient", with_scratch<MaxPoolGradient>(in_channels_last())},
    {"average_pool_gradient", in_channels_last(average_gradient_kernel)},
};

}  // namespace

KernelTable pooling_kernels() { return kPoolingKernels; }

}  // namespace ebb::cuda
