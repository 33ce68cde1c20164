#include "core/allocator.h"
#include "cpu/attention/attention_op.h"
#include "cpu/kernels.h"
#include "cpu/lowering/lowering.h"
#include "cpu/movement/block_copy.h"
#include "cpu/movement/split_squeeze.h"
#include "cpu/products/gemm.h"
#include "cpu/tabular/tabular.h"
#include "platform/instruction_set.h"
#include "platform/once.h"

namespace ebb {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend()
      : Backend("cpu",
                {arange_kernels(),
                 attention_kernels(),
                 block_kernels(),
                 cached_attention_kernels(),
                 concat_kernels(),
                 convolution_kernels(),
                 ctc_kernels(),
                 elementwise_kernels(),
                 embedding_kernels(),
                 fixed_point_kernels(),
                 forest_kernels(),
                 fourier_kernels(),
                 gather_kernels(),
                 integer_product_kernels(),
                 matrix_kernels(),
                 norm_kernels(),
                 span_attention_kernels(),
                 pad_kernels(),
                 pooling_kernels(),
                 random_kernels(),
                 recurrent_kernels(),
                 reduction_kernels(),
                 region_kernels(),
                 resample_kernels(),
                 scan_kernels(),
                 scatter_kernels(),
                 sorting_kernels(),
                 svm_kernels()},
                /*is_host=*/true) {}

  std::shared_ptr<detail::Storage> allocate(int64_t bytes, Lifetime lifetime) const override {
    if (lifetime == Lifetime::kTensor) return allocate_storage(bytes);
    return lifetime == Lifetime::kArena ? allocate_lasting_storage(bytes) : allocate_resident_storage(bytes);
  }

  void copy(const Tensor& source, const Tensor& destination) const override {
    copy_on_host(source, destination);
  }

  void lower(Graph& graph, const LoadOptions& asked) const override {
    LoadOptions options = asked;
    if (kernels::has_slow_bfloat16_dot()) options.precision = Precision::kFloat32;

    fuse_rotary_embeddings(graph);
    fuse_relative_positions(graph);
    look_up_one_hots(graph);
    suit_channels_last(graph);

    // Pack weights, and fuse what follows each product and convolution.
    fuse_quantized_products(graph);
    fuse_integer_epilogues(graph);
    fuse_convolution_padding(graph);
    pack_convolutions(graph, options);
    fuse_convolution_epilogues(graph);
    fuse_separable_convolutions(graph);
    fuse_linear(graph, options);

    // Fuse what is left.
    separate_max_pools(graph);
    fuse_lookups(graph);
    fuse_residual_norms(graph);
    fuse_elementwise_chains(graph);

    // Last, since the consumers of pieces must be final.
    fuse_splits(graph, options.split);
    simplify_views(graph);
  }

  void lower_step(Graph& graph) const override {
    transform_step_convolutions(graph);
    fuse_linear(graph, {.winograd = false});
    fuse_elementwise_chains(graph);
    simplify_views(graph);
  }

  const Operator* copy_before_view(const Node& view, const Tensor& x) const override {
    return view.is(kSplitSqueeze) && should_copy_pieces(x, view.attrs.as<SplitSqueezeAttrs>()) ? &kSplitCopy
                                                                                               : nullptr;
  }

  Timing timing() const override {
    return {costs::kKernelCall, costs::kFlop, costs::kStreamedByte, costs::kClaimTask, costs::kForkAndJoin};
  }

  std::string_view warning_for(const LoadOptions& options) const override {
    if (options.precision != Precision::kBFloat16) return {};
    if (kernels::has_slow_bfloat16_dot()) return "bf16 would be slower than f32 on this CPU, so f32 is used";
#if defined(__x86_64__)
    if (active_isa() == Isa::kAvx512 && __builtin_cpu_supports("avx512bf16")) return {};
#endif
    return "bf16 is emulated here, so it saves memory but will not be faster than f32";
  }
};

}  // namespace

const Backend& cpu_backend() {
  return *once([] { return std::make_unique<CpuBackend>(); });
}

}  // namespace ebb
