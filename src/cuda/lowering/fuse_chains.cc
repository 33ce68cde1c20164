#include "cuda/elementwise/elementwise_op.h"
#include "cuda/lowering/lowering.h"
#include "graph/passes/elementwise_chains.h"
#include "ops/apply.h"

namespace ebb::cuda {
namespace {

class ChainWriter {
 public:
  /// A value's number is known only at the end, since inputs come first, then constants, and then results.
  struct Id {
    enum Kind : uint8_t { kInput, kConstant, kResult };

    Kind kind;
    size_t index;
  };

  static constexpr size_t kMaxNodes = Chain::kMaxSteps;
  static constexpr size_t kMaxInputs = Chain::kMaxInputs;

  static bool accepts(const Node& node) {
    return node.op->function && node.inputs.back().dtype() == DType::kFloat32;
  }

  Id input(const Tensor& x) {
    inputs_.push_back(x);
    return {Id::kInput, inputs_.size() - 1};
  }

  Id constant(const Tensor& x) {
    constants_.push_back(x.item<float>());
    return {Id::kConstant, constants_.size() - 1};
  }

  Id call(const Operator& op, const Attributes& attrs, List<Id> arguments, DType result) {
    const ParameterAttrs constants = parameters_of(attrs);
    attrs_.chain.steps[arguments_.size()] = {
        *op.function, {}, static_cast<float>(constants.alpha), static_cast<float>(constants.beta)};
    attrs_.result = result;
    attrs_.flops += op.cost({{}, {placeholder({result, {}})}, attrs, {}}).flops.value();
    arguments_.emplace_back(arguments.begin(), arguments.end());
    return {Id::kResult, arguments_.size() - 1};
  }

  Tensor finish() {
    if (inputs_.empty() || inputs_.size() > kMaxInputs || constants_.size() > Chain::kMaxConstants) return {};
    Chain& chain = attrs_.chain;
    chain.inputs = static_cast<int>(inputs_.size());
    chain.constant_count = static_cast<int>(constants_.size());
    chain.step_count = static_cast<int>(arguments_.size());
    std::ranges::copy(constants_, chain.constants);
    const size_t first_of_kind[] = {0, inputs_.size(), inputs_.size() + constants_.size()};
    for (size_t step = 0; step < arguments_.size(); ++step) {
      std::ranges::transform(arguments_[step], chain.steps[step].arguments,
                             [&](Id id) { return static_cast<uint8_t>(first_of_kind[id.kind] + id.index); });
    }
    return apply(kFusedChain, inputs_, attrs_);
  }

 private:
  ChainAttrs attrs_{};
  Tensors inputs_;
  std::vector<float> constants_;
  std::vector<std::vector<Id>> arguments_;  ///< Of each step.
};

}  // namespace

void fuse_elementwise_chains(Graph& graph) { fuse_chains<ChainWriter>(graph); }

}  // namespace ebb::cuda
