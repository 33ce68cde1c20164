#include "cuda/common/launch.h"
#include "cuda/common/numbers.h"
#include "cuda/elementwise/elementwise.h"
#include "cuda/elementwise/functions.h"

namespace ebb::cuda {
namespace {

constexpr int kChainThreads = 128;
constexpr int kOperands = 1 + Chain::kMaxInputs;
static_assert((Chain::kMaxInputs + Chain::kMaxConstants + Chain::kMaxSteps - 1) * kChainThreads *
                  sizeof(Quad) <=
              48 << 10);

/// A thread takes four neighbours along the innermost axis, so that each step is decoded once for the four.
/// Registers cannot be indexed at run time, so its values lie in shared memory, where no other thread reads
/// them.
struct ChainRunner : ChainCall {
  int64_t length = 0;             ///< Of the innermost axis, in elements.
  int64_t steps[kOperands] = {};  ///< The bytes from one element to the next.
  bool in_quads[kOperands] = {};  ///< Whether one instruction can move four elements.

  __device__ void operator()(int64_t block) const {
    int64_t item = block * kChainThreads + thread_in_block();
    if (item >= loop.count) return;
    const Offsets<kOperands> at = loop.locate(item);
    const int64_t left = length - 4 * loop.sizes[0].split(item);

    // All loads are started before any is used.
    Quad loaded[Chain::kMaxInputs] = {};
#pragma unroll
    for (int i = 0; i < Chain::kMaxInputs; ++i) {
      if (i < chain.inputs) loaded[i] = read(1 + i, at[1 + i], left);
    }
#pragma unroll
    for (int i = 0; i < Chain::kMaxInputs; ++i) {
      if (i < chain.inputs) value(i) = loaded[i];
    }
    int next = chain.inputs;
    for (int i = 0; i < chain.constant_count; ++i) value(next++) = repeated(chain.constants[i]);

    for (int i = 0;; ++i) {
      const Chain::Step& step = chain.steps[i];
      const Quad result = functions::of_reals(step.function, step.alpha, step.beta,
                                              [&](int k) -> Quad { return value(step.arguments[k]); });
      if (i + 1 == chain.step_count) return write(at[0], left, result);
      value(next++) = result;
    }
  }

  __device__ static Quad& value(int number) {
    return shared_memory<Quad>()[number * kChainThreads + thread_in_block()];
  }
  __device__ static Quad repeated(float x) { return {{x, x, x, x}}; }

  __device__ __forceinline__ Quad read(int k, int64_t offset, int64_t left) const {
    std::byte* const from = operands[k].data + offset;
    if (in_quads[k] && left >= 4) return element<Quad>(from);
    Quad quad{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= left) continue;
      quad.lane[i] = operands[k].dtype == DType::kBool
                         ? static_cast<float>(from[i * steps[k]] != std::byte{0})
                         : element<float>(from, i * steps[k]);
    }
    return quad;
  }

  __device__ __forceinline__ void write(int64_t offset, int64_t left, const Quad& quad) const {
    std::byte* const to = operands[0].data + offset;
    if (in_quads[0] && left >= 4) {
      element<Quad>(to) = quad;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= left) continue;
      if (operands[0].dtype == DType::kBool) {
        element<uint8_t>(to, i * steps[0]) = quad.lane[i] != 0;
      } else {
        element<float>(to, i * steps[0]) = quad.lane[i];
      }
    }
  }
};

}  // namespace

void run(const ChainCall& call) {
  ChainRunner runner{call};
  const Chain& chain = call.chain;
  runner.length = call.loop.sizes[0].value();
  for (int k = 0; k <= chain.inputs; ++k) {
    const Array& operand = call.operands[k];
    runner.steps[k] = call.loop.strides[0][k];
    runner.in_quads[k] = operand.dtype == DType::kFloat32 && runner.steps[k] == sizeof(float) &&
                         call.loop.is_aligned(k, bits_of(operand.data), sizeof(Quad));
  }
  runner.loop.step_by(4);
  const int values = chain.inputs + chain.constant_count + chain.step_count - 1;
  launch_blocks<kChainThreads>(ceil_div(runner.loop.count, kChainThreads),
                               values * kChainThreads * sizeof(Quad), runner);
}

}  // namespace ebb::cuda
