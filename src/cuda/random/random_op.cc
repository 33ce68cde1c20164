#include "cuda/common/operands.h"
#include "cuda/random/random.h"
#include "ops/random/random.h"

namespace ebb::cuda {
namespace {

void random_kernel(const Call& call) {
  static_assert(int{Draw::kNormal} == RandomAttrs::kNormal && int{Draw::kInteger} == RandomAttrs::kInteger);
  const auto& attrs = call.attrs.as<RandomAttrs>();
  const Tensor& out = call.out[0];
  run(Draw{address_of<int64_t>(call.in[0]), static_cast<Draw::Distribution>(attrs.distribution),
           array_of(out), out.numel(), significant_bits(out.dtype()), attrs.low, attrs.high});
}

void dropout_kernel(const Call& call) {
  const double p = call.attrs.as<DropoutAttrs>().p;
  run(Dropout{address_of<int64_t>(call.in[1]), array_of(call.out[0]), address_of(call.in[0]),
              call.in[0].numel(), static_cast<uint32_t>(std::min(p * 0x1p32, 0x1p32 - 1)),
              p < 1 ? 1 / (1 - p) : 0});
}

void probabilities_kernel(const Call& call) {
  const Tensor& x = call.in[0];
  run(Probabilities{array_of(x), address_of<double>(call.out[0]), x.numel() / x.size(-1), x.size(-1),
                    call.attrs.as<ProbabilitiesAttrs>().needed, faults_of(call)});
}

constexpr NamedKernel kRandomKernels[] = {
    {"random", {.run = random_kernel, .row_major = kAllPositions}},
    {"dropout", {.run = dropout_kernel, .row_major = kAllPositions, .overwrites = positions(0)}},
    {"multinomial", {.run = probabilities_kernel, .row_major = kAllPositions}},
};

}  // namespace

KernelTable random_kernels() { return kRandomKernels; }

}  // namespace ebb::cuda
