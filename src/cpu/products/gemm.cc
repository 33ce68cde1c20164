#include "cpu/products/gemm.h"

#include "cpu/costs.h"
#include "cpu/products/amx/amx.h"
#include "cpu/products/driver.h"
#include "platform/cpu.h"
#include "platform/instruction_set.h"

namespace ebb::kernels {
namespace {

const MicroKernel& kernel_for(const Gemm& g) {
  if (g.kernel) return *g.kernel;
  // A lone column counts as contiguous, and is copied if it is not. Its stride may be the size of the batch,
  // which must not choose the order of the sum.
  const bool has_contiguous_columns = g.b.row_stride == 1 || g.columns == 1;
  const bool uses_dots = g.packing == Packing::kNone && has_contiguous_columns &&
                         g.depth >= costs::kLeastDotDepth && (g.has_few_rows || g.columns <= kFewForDots);
  return uses_dots ? micro_kernel(Arithmetic::kDots) : kernels::kernel_for(g.packing);
}

/// Feeds the driver with the rows of float32 matrices.
class MatrixProducts final : public ProductDriver {
 public:
  MatrixProducts(const Gemm& g, int64_t count, FunctionRef<GemmOffsets(int64_t)> offsets,
                 const Chains& chains)
      : ProductDriver({.kernel = chains.kernel,
                       .batch = count,
                       .rows = g.rows,
                       .columns = g.columns,
                       .chains = chains.count,
                       .depth = chains.length,
                       .column_bytes = chains.column_bytes,
                       .a_column_stride = g.a.column_stride,
                       .passes = g.gate ? 2 : 1,
                       .b_is_packed = g.packing != Packing::kNone}),
        g_(g),
        offsets_(offsets),
        chains_(chains) {
    copies_column_ = g.b.row_stride != 1 && &chains.kernel == &micro_kernel(Arithmetic::kDots);
    column_ = layout_.add<float>(copies_column_ ? g.depth : 0);
    if (!g.gate) return;
    // The gate is computed a strip of columns at a time, so that it stays in L2 with the block of A. If A has
    // to be packed again for every strip, wider strips spread that cost.
    const int64_t floats = costs::block_cache_bytes(cache_sizes().l2) / 4 / int64_t{sizeof(float)};
    const int64_t columns =
        holds_all_chains_ || !packs_rows_ ? floats / std::max<int64_t>(block_rows_, 1) : costs::kWidestStrip;
    gate_width_ = round_up(std::max<int64_t>(1, std::min(columns, g.columns)), chains.kernel.panel_width);
    gate_ = layout_.add<float>(block_rows_ * gate_width_);
  }

 private:
  void load(const Block& block, int64_t chain, PanelProduct& a) const override {
    const Interval steps = chains_.steps(chain);
    a.depth = steps.size();
    a.a = g_.a.from(block.rows.begin, steps.begin);
    a.a.data += offsets_(block.product).a;
  }

  void compute(Block& block, Interval columns) const override {
    const GemmOffsets offset = offsets_(block.product);
    Matrix b{g_.b.data + offset.b, g_.b.row_stride, g_.b.column_stride};
    if (copies_column_) {
      float* const column = block.buffer<float>(column_);
      for (int64_t k = 0; k < g_.depth; ++k) column[k] = *b.from(k, 0).data;
      b = {column, 1};
    }
    const auto target_at = [&](int64_t column) {
      Target target{.packed_b = b.data,
                    .unpacked_b = b,
                    .c = g_.c + offset.c + block.rows.begin * g_.c_stride + column,
                    .c_stride = g_.c_stride,
                    .accumulate = g_.accumulate,
                    .epilogue = g_.epilogue.from(block.rows.begin, column),
                    .adds_first = true};
      if (target.epilogue.other) target.epilogue.other += offset.c;
      return target;
    };
    if (!g_.gate) return multiply(block, columns, target_at(columns.begin));

    float* const gate = block.buffer<float>(gate_);
    for (int64_t j = columns.begin; j < columns.end; j += gate_width_) {
      const Interval strip{j, std::min(j + gate_width_, columns.end)};
      const Epilogue activates{.bias = g_.gate->bias, .activation = g_.gate->activation};
      multiply(
          block, strip,
          {.packed_b = g_.gate->b, .c = gate, .c_stride = gate_width_, .epilogue = activates.from(0, j)});
      Target target = target_at(j);
      target.epilogue = {target.epilogue.bias, gate, gate_width_, Join::kMultiplyAfter,
                         g_.epilogue.activation};
      multiply(block, strip, target);
    }
  }

  const Gemm& g_;
  FunctionRef<GemmOffsets(int64_t)> offsets_;
  Chains chains_;
  bool copies_column_;
  int64_t column_, gate_width_ = 0, gate_ = 0;
};

constexpr auto kNoOffsets = [](int64_t) { return GemmOffsets(); };

/// Calls `use` with the chains of the product's micro-kernel.
template <class Use>
auto with_chains(const Gemm& g, const Use& use) {
  return g.blocks ? use(Chains(kernel_for(g).for_blocks(g.blocks), g.depth))
                  : use(Chains(kernel_for(g), g.depth));
}

}  // namespace

const MicroKernel& kernel_for(Packing packing) {
  if (packing == Packing::kSplit) return *amx_split_kernel();
  constexpr Arithmetic kByPacking[] = {Arithmetic::kFloat32,     Arithmetic::kFloat32,
                                       Arithmetic::kPaired,      Arithmetic::kBFloat16,
                                       Arithmetic::kFloatBlocks, Arithmetic::kByteBlocks};
  return micro_kernel(kByPacking[static_cast<int>(packing)]);
}

bool pairing_pays(int64_t rows, int64_t depth, int64_t columns) {
  // With AVX2 only full tiles gain: a short one waits for its sums.
  constexpr int64_t kLeastAvx2Rows = 20;
  const bool fills_tiles =
      active_isa() == Isa::kAvx512 || (active_isa() == Isa::kAvx2 && rows >= kLeastAvx2Rows);
  return fills_tiles && has_separate_adders() && depth >= costs::kLeastPairedDepth &&
         columns >= costs::kLeastPairedColumns;
}

int64_t steps_saved_by_pairs(int64_t depth) { return depth / (active_isa() == Isa::kAvx512 ? 3 : 4); }

bool splitting_pays(int64_t rows, int64_t depth, int64_t columns) {
  // Fewer rows wait for weights that are half as large again. A shallow product is mostly epilogue, and a
  // narrow one mostly the splitting of A.
  constexpr int64_t kLeastRows = 32, kLeastDepth = 128, kLeastColumns = 128;
  return rows >= kLeastRows && depth >= kLeastDepth && columns >= kLeastColumns && uses_amx();
}

bool has_slow_bfloat16_dot() {
#if defined(__x86_64__)
  return active_isa() == Isa::kAvx512 && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("intel") &&
         !uses_amx();
#else
  return false;
#endif
}

int64_t packed_depth(int64_t depth, Packing packing) {
  return Chains(kernel_for(packing), depth).column_bytes / int64_t{sizeof(float)};
}

void pack_matrix(Matrix b, int64_t depth, int64_t columns, Packing packing, float* packed) {
  pack_weights(kernel_for(packing), {b}, depth, columns, packed);
}

void PackedMatrix::copy(Interval steps, Interval some_columns, float* to) const {
  const MicroKernel& kernel = kernel_for(packing);
  const Chains chains(kernel, depth);
  const int64_t width = kernel.panel_width, chain_bytes = kernel.column_bytes(chains.length);
  for (int64_t j = some_columns.begin / width * width; j < some_columns.end && depth > 0; j += width) {
    const int64_t stride = kernel.panel_stride(columns - j);
    const Interval in_panel = Interval{some_columns.begin - j, some_columns.end - j}.meet({0, width});
    for (int64_t chain = steps.begin / chains.length; chain * chains.length < steps.end; ++chain) {
      const Interval all = chains.steps(chain);
      const Interval in_chain =
          Interval{steps.begin - all.begin, steps.end - all.begin}.meet({0, all.size()});
      const auto* const panel =
          reinterpret_cast<const std::byte*>(data) + j * chains.column_bytes + chain * chain_bytes * stride;
      kernel.unpack_panel(panel, all.size(), stride, in_chain, in_panel, to);
      to += in_chain.size() * in_panel.size();
    }
  }
}

int64_t gemm_scratch_bytes(const Gemm& product) {
  return with_chains(product, [&](const Chains& chains) {
    return MatrixProducts(product, 1, kNoOffsets, chains).scratch_bytes();
  });
}

void gemm(const Gemm& product, std::byte* scratch) { gemm_batch(product, 1, kNoOffsets, scratch); }

void gemm_batch(const Gemm& first, int64_t count, FunctionRef<GemmOffsets(int64_t)> offsets,
                std::byte* scratch) {
  with_chains(first,
              [&](const Chains& chains) { MatrixProducts(first, count, offsets, chains).run(scratch); });
}

}  // namespace ebb::kernels
