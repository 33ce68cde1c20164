// Layer and RMS normalisation, and softmax. Batch normalisation runs as its decomposition, which is one
// elementwise pass.
#include "cuda/normalization/norm_op.h"

#include "cuda/common/operands.h"
#include "cuda/normalization/normalization.h"

namespace ebb::cuda {
namespace {

/// Without addresses.
NormRows norm_rows(const Call& call, bool centered) {
  const auto& attrs = call.attrs.as<NormAttrs>();
  const Ints& sizes = call.in[0].sizes();
  const int64_t rank = call.in[0].rank();
  return {product(sizes, 0, rank - attrs.axes), product(sizes, rank - attrs.axes, rank),
          static_cast<float>(attrs.eps), centered};
}

template <bool kCentered>
void norm_kernel(const Call& call) {
  NormRows rows = norm_rows(call, kCentered);
  rows.x = address_of<float>(call.in[0]);
  rows.weight = address_of<float>(call.in[1]);
  if (call.in.size() > 3) rows.residual = address_of<float>(call.in[3]);
  run(Norm{rows, address_of<float>(call.in[2]), address_of<float>(call.out[0])});
}

template <bool kCentered>
class NormGradients {
 public:
  NormGradients(const Call& call, Scratch& scratch) : work_{norm_rows(call, kCentered)} {
    work_.statistics = scratch.take<RowStatistics>(work_.rows.count);
    work_.columns = Split(work_.rows.length, work_.rows.count, /*side_by_side=*/true);
    work_.partials = scratch.take(work_.columns.scratch_bytes());
  }

  void run(const Call& call) {
    work_.rows.x = address_of<float>(call.in[0]);
    work_.rows.weight = address_of<float>(call.in[1]);
    work_.dy = address_of<float>(call.in[2]);
    work_.dx = address_of<float>(call.out[0]);
    work_.dweight = address_of<float>(call.out[1]);
    work_.dbias = address_of<float>(call.out[2]);
    cuda::run(work_);
  }

 private:
  NormBackward work_;
};

template <bool kLogarithmic>
void softmax_kernel(const Call& call) {
  const Ints& sizes = call.out[0].sizes();
  const int64_t axis = axis_of(call.attrs);
  run(Softmax{product(sizes, 0, axis), sizes[axis], product(sizes, axis + 1, std::ssize(sizes)), kLogarithmic,
              address_of<float>(call.in[0]), call.in.size() > 1 ? address_of<float>(call.in[1]) : nullptr,
              address_of<float>(call.out[0])});
}

template <const Operator& kPlain>
Types residual_norm_shape(Operands in, const Attributes& attrs) {
  require(may_equal(in[0].shape(), in[3].shape()), "{}: cannot add {} to {}", kPlain.name, in[3].shape(),
          in[0].shape());
  return kPlain.shape(in.first(3), attrs);
}

constexpr Kernel in_place(void (*run)(const Call&), Positions overwrites) {
  return {.run = run, .row_major = kAllPositions, .overwrites = overwrites};
}

constexpr NamedKernel kNormKernels[] = {
    {"layer_norm", in_place(norm_kernel<true>, positions(0))},
    {"rms_norm", in_place(norm_kernel<false>, positions(0))},
    {"residual_layer_norm", in_place(norm_kernel<true>, positions(0, 3))},
    {"residual_rms_norm", in_place(norm_kernel<false>, positions(0, 3))},
    {"layer_norm_backward", with_scratch<NormGradients<true>>({.row_major = kAllPositions})},
    {"rms_norm_backward", with_scratch<NormGradients<false>>({.row_major = kAllPositions})},
    {"softmax", in_place(softmax_kernel<false>, kAllPositions)},
    {"log_softmax", in_place(softmax_kernel<true>, kAllPositions)},
    {"softmax_backward", in_place(softmax_kernel<false>, kAllPositions)},
    {"log_softmax_backward", in_place(softmax_kernel<true>, kAllPositions)},
};

}  // namespace

constexpr Operator kResidualLayerNorm{
    .name = "residual_layer_norm", .shape = residual_norm_shape<kLayerNorm>, .cost = per_output<8>};
constexpr Operator kResidualRmsNorm{
    .name = "residual_rms_norm", .shape = residual_norm_shape<kRmsNorm>, .cost = per_output<5>};

KernelTable norm_kernels() { return kNormKernels; }

}  // namespace ebb::cuda
