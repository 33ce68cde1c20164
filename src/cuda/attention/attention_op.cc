#include "cuda/attention/attention.h"
#include "cuda/common/operands.h"
#include "cuda/movement/copy.h"
#include "ops/products/attention.h"

namespace ebb::cuda {
namespace {

using enum AttentionAttrs::Input;

template <class T>
Heads<T> heads_of(const Tensor& x) {
  if (!x) return {};
  const Ints strides = broadcast_strides(x, 4);
  return {address_of<T>(x), strides[0], strides[1], strides[2], strides[3]};
}

Attention attention_of(const Call& call) {
  const auto& attrs = call.attrs.as<AttentionAttrs>();
  const Tensor &query = call.in[kQuery], &key = call.in[kKey], &value = call.in[kValue];
  return {.batches = query.size(0),
          .heads = query.size(1),
          .queries = query.size(2),
          .keys = key.size(2),
          .depth = query.size(3),
          .value_depth = value.size(3),
          .group = query.size(1) / key.size(1),
          .query = heads_of<const float>(query),
          .key = heads_of<const float>(key),
          .value = heads_of<const float>(value),
          .bias = heads_of<const float>(call.in[kBias]),
          .keep = heads_of<const uint8_t>(call.in[kKeep]),
          .scale = static_cast<float>(attrs.scale),
          .fill = static_cast<float>(attrs.fill),
          .causal = attrs.causal,
          .zeroes_masked_rows = attrs.zeroed != ZeroedRows::kNone,
          .zeroes_all_nans = attrs.zeroed == ZeroedRows::kAll};
}

/// With nothing to attend to, or nothing attending, every sum is empty.
bool zero_if_empty(const Call& call) {
  if (call.in[kKey].size(2) > 0 && call.in[kQuery].size(1) > 0 && call.in[kQuery].size(2) > 0) return false;
  for (const Tensor& out : call.out) fill_with_zeros(out);
  return true;
}

void attention_kernel(const Call& call) {
  if (!zero_if_empty(call)) run(AttentionForward{attention_of(call), heads_of<float>(call.out[0])});
}

class AttentionGradients {
 public:
  AttentionGradients(const Call& call, Scratch& scratch)
      : rows_(scratch.take<SoftmaxRow>(product(call.in[kQuery].sizes(), 0, 3))) {}

  void run(const Call& call) const {
    if (zero_if_empty(call)) return;
    cuda::run(AttentionBackward{attention_of(call), heads_of<const float>(call.in[kIncoming]),
                                heads_of<float>(call.out[kQuery]), heads_of<float>(call.out[kKey]),
                                heads_of<float>(call.out[kValue]), rows_});
  }

 private:
  SoftmaxRow* rows_;
};

/// So that merging the heads is a view.
Ints heads_inside_rows(Operands /*in*/, IntList sizes, const Attributes& /*attrs*/) {
  return strides_in_order(sizes, {0, 2, 1, 3});
}

constexpr NamedKernel kAttentionKernels[] = {
    {"attention", {.run = attention_kernel, .strides = heads_inside_rows}},
    {"attention_backward", with_scratch<AttentionGradients>({.strides = heads_inside_rows})},
};

}  // namespace

KernelTable attention_kernels() { return kAttentionKernels; }

}  // namespace ebb::cuda
