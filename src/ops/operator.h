#pragma once

#include <optional>
#include <string_view>

#include "core/layout.h"
#include "ops/attributes.h"
#include "ops/elementwise/function.h"

namespace ebb {

struct Operator;

/// An operator's inputs or outputs. An omitted optional input is an undefined tensor.
using Operands = TensorList;

/// The types of an operator's outputs.
struct Types : SmallVector<Type, 1> {
  using SmallVector::SmallVector;
  Types(Type only) { push_back(std::move(only)); }
};

/// A set of dtypes.
struct DTypes {
  uint32_t bits;

  constexpr bool contains(DType dtype) const { return (bits >> static_cast<int>(dtype)) & 1; }
  constexpr DTypes operator|(DTypes other) const { return {bits | other.bits}; }
};
constexpr DTypes only(DType dtype) { return {1U << static_cast<int>(dtype)}; }
constexpr DTypes dtypes_between(DType first, DType last) { return {2 * only(last).bits - only(first).bits}; }
inline constexpr DTypes kIntegers = dtypes_between(DType::kInt8, DType::kUInt64);
inline constexpr DTypes kFloating = dtypes_between(DType::kFloat16, DType::kFloat64);
inline constexpr DTypes kNumbers = kIntegers | kFloating;
inline constexpr DTypes kAnyDType = kNumbers | only(DType::kBool);

/// A set of operand positions. Position 31 stands for all later ones too.
struct Positions {
  uint32_t bits = 0;

  constexpr bool contains(size_t index) const { return (bits >> std::min<size_t>(index, 31)) & 1; }
};
template <class... Index>
constexpr Positions positions(Index... index) {
  return {((1U << index) | ...)};
}
inline constexpr Positions kAllPositions{~0U};

/// What a kernel is handed. Outputs are allocated, and `scratch` is aligned to a cache line.
struct Call {
  const Operator& op;
  Operands in;
  Operands out;
  const Attributes& attrs;
  std::byte* scratch = nullptr;
};

/// Computes an operator's outputs by calling simpler operators.
using Decomposition = Tensors (*)(Operands in, const Attributes& attrs);

/// How one device runs one operator, and what it needs for that.
struct Kernel {
  /// Fills the outputs, without allocating. Not called if all of them are empty.
  void (*run)(const Call& call) = nullptr;
  /// Set in place of `run` where the device does the job with other operators of its own.
  Decomposition decompose = nullptr;
  /// The bytes of working memory that `run` needs. The rule may read layouts and `thread_count()`, but no
  /// element.
  int64_t (*scratch)(const Call& call) = nullptr;
  /// Dense strides for an output of these sizes. Null, or an empty result, means row-major.
  Ints (*strides)(Operands in, IntList sizes, const Attributes& attrs) = nullptr;
  /// Inputs that `run` wants row-major, or dense with axis 1 innermost; they are copied if they are not. The
  /// others arrive with any strides, zero and negative ones included.
  Positions row_major = {};
  Positions channels_last = {};
  /// Inputs that output 0 may overwrite, given the same dtype and layout.
  Positions overwrites = {};
  /// Whether `run` can just as well, and with the same scratch, write output 0 at the strides that it has in
  /// `call`. If so, the planner may have it write straight into its slice of a concatenation.
  bool (*writes_strided)(const Call& call) = nullptr;
  /// For a descriptor's own `kernel` or `dynamic`: set if it serves every device. Otherwise it is the CPU's.
  bool on_devices = false;
  /// Set if the host takes part in each call, so that a recording of the device's work cannot stand for it.
  bool needs_host = false;
};

/// The work of one call. docs/cost.md defines each count.
struct Cost {
  Dim macs;
  Dim flops;
  Dim bytes_read;
  Dim bytes_written;
  Dim params_bytes;
  Dim flops_saved;        ///< The part of `flops` that the algorithm avoids, as Winograd's does.
  bool is_bound = false;  ///< The true counts depend on values, and are at most these.
};

/// What a cost rule is handed. Only the operands' types may be read.
struct Usage {
  Operands in;
  Operands out;
  const Attributes& attrs;
  List<bool> is_weight;  ///< By input.
};

/// What a gradient rule is handed. Operands that the descriptor does not save have a type but no elements.
struct Backward {
  Operands in;
  Operands out;
  Operands grads;  ///< By output. With several outputs, those that nothing used are undefined.
  const Attributes& attrs;
  List<bool> needs;  ///< By input: whether its gradient is wanted.
};

/// What a batching rule is handed. Batched inputs, and all results, have the batch as their first axis.
struct Batch {
  const Operator& op;
  Operands in;
  List<bool> is_batched;  ///< By input; at least one is.
  const Attributes& attrs;
  Dim size;
};

/// FNV-1a. Back ends look kernels up by this hash of the operator's name.
constexpr uint64_t hash_name(std::string_view name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : name) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3;
  return hash;
}

/// What an operator means, on any device: its *descriptor*. Eager calls, autograd, vmap, the planner and the
/// cost report all read this. How it runs is up to a back end (ops/backend.h), which lists its kernel under
/// `name`.
struct Operator {
  std::string_view name;
  /// The dtypes allowed for the first input. The shape rule checks the others.
  DTypes dtypes = kAnyDType;
  /// Checks the inputs and gives the outputs' types. It reads only types, which may be symbolic, and is
  /// always run again on the actual sizes before the kernel, which need not repeat its checks.
  Types (*shape)(Operands in, const Attributes& attrs) = nullptr;
  /// Null for a view, which costs nothing.
  Cost (*cost)(const Usage& usage) = nullptr;

  /// Computes the operator on back ends that have no kernel for it.
  Decomposition decompose = nullptr;
  /// Set if the operator is elementwise, so that one kernel can serve all such operators.
  std::optional<Function> function = {};

  // At most one of `kernel.run`, `view` and `dynamic` is set. If one is, the CPU's table is not used. A row
  // in another device's table replaces `kernel`.

  /// For an operator that only one back end makes, or that is written with `copy_elements` and so runs on
  /// all.
  Kernel kernel = {};
  /// For a view: where output `index` lies in input 0. If no strides can express that, the rule returns
  /// nothing, and is asked again about a row-major copy.
  std::optional<Layout> (*view)(const Tensor& in, const Shape& out, size_t index,
                                const Attributes& attrs) = nullptr;
  /// Computes outputs whose sizes depend on values. Its shape rule gives those as new symbols.
  Tensors (*dynamic)(Operands in, const Attributes& attrs) = nullptr;

  /// If set, float16 and bfloat16 operands are computed in float32, and the kernel sees only that.
  bool widens_halves = false;
  /// False if equal inputs can give different outputs, so that calls are neither folded nor merged.
  bool pure = true;

  /// One gradient per input, of its type, written with operators; undefined where there is none. Null if
  /// the operator is not differentiable.
  Tensors (*gradient)(const Backward& backward) = nullptr;
  /// The operands whose elements `gradient` reads.
  Positions saves_inputs = {};
  Positions saves_outputs = {};
  /// Set if the gradient of input 0 reads only input 1, and the reverse, as in a product. Each of the two is
  /// then saved only if the other's gradient is needed.
  bool bilinear = false;
  /// Computes the operator for all of vmap's slices at once. If it is null, vmap loops over them.
  Tensors (*batch)(const Batch& batch) = nullptr;

  uint64_t name_hash = hash_name(name);
};

}  // namespace ebb
