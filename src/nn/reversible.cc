#include "ebb/nn/reversible.h"

#include "core/check.h"

namespace ebb::nn {
namespace {

Branch make_branch(const Module& block, std::string_view name, Tensors further, Coupling coupling) {
  const Module::Member* member = block.find(name);
  require(member && member->child, "ReversibleBlock: {} is not a module", name);
  const auto call = [module = member->child, further = std::move(further)](const Tensor& stream) {
    Tensors inputs{stream};
    inputs.insert(inputs.end(), further.begin(), further.end());
    return module->call(inputs);
  };
  return {call, std::move(coupling)};
}

}  // namespace

Tensor Reversible::forward(const Tensor& x) { return forward_all({x})[0]; }

Tensors Reversible::forward_all(TensorList inputs) {
  require(!inputs.empty(), "reversible: there is no input");
  return {reversible(inputs[0], branches(routes, {inputs.begin() + 1, inputs.end()}), options)};
}

Tensor Reversible::inverse(const Tensor& y, TensorList further) {
  return reversible_inverse(y, branches(routes, {further.begin(), further.end()}), options.split_dim);
}

RemoveHook Reversible::step_in_backward(const std::function<void(const Tensor&)>& step) const {
  std::vector<RemoveHook> removers;
  for (const Tensor& parameter : parameters()) {
    if (!parameter.requires_grad()) continue;
    removers.push_back(register_post_accumulate_grad_hook(parameter, [step](const Tensor& ready) {
      step(ready);
      set_grad(ready, {});
    }));
  }
  return [removers] {
    for (const RemoveHook& remove : removers) remove();
  };
}

ReversibleBlock::ReversibleBlock(ModulePtr f, ModulePtr g, const ReversibleOptions& options,
                                 Coupling f_coupling, Coupling g_coupling)
    : Reversible(options), f_coupling_(std::move(f_coupling)), g_coupling_(std::move(g_coupling)) {
  register_module("f", std::move(f));
  register_module("g", std::move(g));
}

std::vector<Branch> ReversibleBlock::branches(const Routes& routes, const Tensors& further) const {
  require(further.empty() || routes.f || routes.g, "reversible: further inputs are routed to neither branch");
  return {make_branch(*this, "f", routes.f ? further : Tensors(), f_coupling_),
          make_branch(*this, "g", routes.g ? further : Tensors(), g_coupling_)};
}

ReversibleSequence::ReversibleSequence(std::vector<ReversibleBlock> blocks, const ReversibleOptions& options)
    : Reversible(options) {
  ModuleList list;
  for (ReversibleBlock& block : blocks) list.append(std::move(block));
  register_module("blocks", std::move(list));
}

std::vector<Branch> ReversibleSequence::branches(const Routes& routes, const Tensors& further) const {
  std::vector<Branch> all;
  for (const Member& member : child("blocks").members()) {
    const auto* block = dynamic_cast<const Reversible*>(member.child.get());
    require(block, "ReversibleSequence: block {} is not reversible", member.name);
    for (Branch& branch : block->branches(routes, further)) all.push_back(std::move(branch));
  }
  return all;
}

}  // namespace ebb::nn
