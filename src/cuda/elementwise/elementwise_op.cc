#include "cuda/elementwise/elementwise_op.h"

#include <numeric>

#include "cuda/common/operands.h"

namespace ebb::cuda {
namespace {

template <class Work>
void run_over(Work work, Operands in, const Tensor& out) {
  Loop loop(out.sizes());
  loop.add(out);
  work.operands[0] = array_of(out);
  for (size_t i = 0; i < in.size(); ++i) {
    loop.add(in[i]);
    work.operands[1 + i] = array_of(in[i]);
  }
  work.loop = loop.finish<std::extent_v<decltype(work.operands)>>();
  run(work);
}

void function_kernel(const Call& call) {
  compute(*call.op.function, call.in, call.out[0], parameters_of(call.attrs), faults_of(call));
}

void chain_kernel(const Call& call) {
  run_over(ChainCall{call.attrs.as<ChainAttrs>().chain}, call.in, call.out[0]);
}

Types chain_shape(Operands in, const Attributes& attrs) {
  Shape shape = in[0].shape();
  for (const Tensor& x : in.subspan(1)) shape = broadcast_shapes("elementwise", shape, x.shape());
  return Type{attrs.as<ChainAttrs>().result, std::move(shape)};
}

Cost chain_cost(const Usage& usage) {
  return with_flops(usage, usage.attrs.as<ChainAttrs>().flops * usage.out[0].shape().numel());
}

std::array<Tensor, 2> halves_of(const Tensor& x, int64_t axis) {
  const int64_t half = x.size(axis) / 2;
  return {part_of(x, axis, 0, half), part_of(x, axis, half, half)};
}

void glu_kernel(const Call& call) {
  compute(Function::kGate, halves_of(call.in[0], axis_of(call.attrs)), call.out[0]);
}

void glu_backward_kernel(const Call& call) {
  const auto [a, b] = halves_of(call.in[0], axis_of(call.attrs));
  const auto [of_a, of_b] = halves_of(call.out[0], axis_of(call.attrs));
  compute(Function::kGate, {call.in[1], b}, of_a);
  compute(Function::kGateBackward, {a, b, call.in[1]}, of_b);
}

/// The order of axes of the first input, although the sizes may differ.
Ints in_order_of_input(Operands in, IntList sizes, const Attributes& /*unused*/) {
  return in[0].is_contiguous() ? Ints() : strides_in_order(sizes, memory_order(in[0]));
}

constexpr Kernel by_elements(void (*run)(const Call&)) {
  return {.run = run, .strides = like_inputs, .overwrites = kAllPositions, .writes_strided = has_long_rows};
}

constexpr NamedKernel kElementwiseKernels[] = {
    {kAnyElementwise, by_elements(function_kernel)},
    {"elementwise_chain", by_elements(chain_kernel)},
    {"glu", {.run = glu_kernel, .strides = in_order_of_input}},
    {"glu_backward", {.run = glu_backward_kernel, .strides = in_order_of_input}},
};

}  // namespace

constexpr Operator kFusedChain{.name = "elementwise_chain", .shape = chain_shape, .cost = chain_cost};

void compute(Function function, Operands in, const Tensor& out, const ParameterAttrs& constants,
             Faults faults) {
  const auto inputs = static_cast<int>(in.size());
  if (in.back().dtype() != DType::kFloat32) {
    require(inputs <= WideCall::kMaxInputs, "an elementwise function has no kernel for {}",
            in.back().dtype());
    return run_over(WideCall{function, constants.alpha, constants.beta, inputs, {}, {}, faults}, in, out);
  }
  Chain chain{.inputs = inputs, .step_count = 1};
  chain.steps[0] = {function, {}, static_cast<float>(constants.alpha), static_cast<float>(constants.beta)};
  std::iota(chain.steps[0].arguments, chain.steps[0].arguments + inputs, uint8_t{0});
  run_over(ChainCall{chain}, in, out);
}

KernelTable elementwise_kernels() { return kElementwiseKernels; }

}  // namespace ebb::cuda
