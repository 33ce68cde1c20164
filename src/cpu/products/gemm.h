#pragma once

#include <cstddef>
#include <optional>

#include "core/function_ref.h"
#include "cpu/products/micro/micro_kernel.h"

namespace ebb::kernels {

enum class Packing : uint8_t {
  kNone,
  kPanels,
  kPaired,    ///< For the faster products of micro/paired.cc.
  kBFloat16,  ///< Rounds B, and makes products round A.
  // B stays in the blocks of its file, as `pack_blocks` lays them out.
  kFloatBlocks,
  kByteBlocks,  ///< Makes products round A to bytes.
  kSplit,       ///< Float32 as three bfloat16 parts, for AMX. Only where `splitting_pays`.
};

const MicroKernel& kernel_for(Packing packing);

/// Whether this CPU gains by kPaired, on a product of these sizes. It works on any.
bool pairing_pays(int64_t rows, int64_t depth, int64_t columns);
/// The multiply-adds that kPaired avoids in each sum, if the values allow.
int64_t steps_saved_by_pairs(int64_t depth);
/// Whether kSplit is available, and gains on a product of these sizes.
bool splitting_pays(int64_t rows, int64_t depth, int64_t columns);
/// Whether kBFloat16 would multiply with Intel's `avx512_bf16` dot instruction, which is slower than FMA.
bool has_slow_bfloat16_dot();

/// A packed matrix takes `packed_size(packed_depth(depth, packing), columns)` floats.
int64_t packed_depth(int64_t depth, Packing packing);
/// Uses all threads.
void pack_matrix(Matrix b, int64_t depth, int64_t columns, Packing packing, float* packed);

/// Reads back what `pack_matrix` wrote as kPanels or kPaired.
struct PackedMatrix {
  const float* data;
  int64_t depth;
  int64_t columns;
  Packing packing;

  void copy_row(int64_t row, float* to) const { copy({row, row + 1}, {0, columns}, to); }
  void copy_column(int64_t column, float* to) const { copy({0, depth}, {column, column + 1}, to); }
  /// One of the two intervals has a single member.
  void copy(Interval steps, Interval some_columns, float* to) const;
};

/// The gate of a gated linear unit: a second product with the same A, activation(A B + bias), by which the
/// first is multiplied. Its B has the same sizes and packing.
struct Gate {
  const void* b = nullptr;
  const float* bias = nullptr;
  Activation activation;
};

/// C = epilogue(A B) in float32. The order of each sum depends on neither threads, caches nor the other rows.
struct Gemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix a;
  Matrix b;
  Packing packing = Packing::kNone;  ///< Of B. If it is packed, its strides are unused.
  BlockType blocks;                  ///< Of B, if it is packed in blocks.
  float* c = nullptr;
  int64_t c_stride = 0;
  bool accumulate = false;  ///< Whether C's present values are added to the sums.
  Epilogue epilogue;
  /// Multiplies the result, in place of the epilogue's `other`. B must be packed, and one for a whole batch.
  std::optional<Gate> gate;
  /// Allows a faster kernel for one or two rows, which sums in another order. A row's bits must not depend on
  /// its batch, so a model may set this only for rows that are not a batch.
  bool has_few_rows = false;
  /// If set, the micro-kernel whose `pack_weights` made B, in place of the one that `packing` names.
  const MicroKernel* kernel = nullptr;
};

/// Where one product of a batch has its matrices, in elements from those of the first.
struct GemmOffsets {
  int64_t a = 0;
  int64_t b = 0;
  int64_t c = 0;  ///< Also for the epilogue's `other`.
};

/// The scratch for `thread_count()` threads. It depends on no pointer.
int64_t gemm_scratch_bytes(const Gemm& product);

/// These use all threads, or inside a `parallel_for` just the caller.
void gemm(const Gemm& product, std::byte* scratch);
void gemm_batch(const Gemm& first, int64_t count, FunctionRef<GemmOffsets(int64_t)> offsets,
                std::byte* scratch);

}  // namespace ebb::kernels
