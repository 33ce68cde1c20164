#pragma once

#include "ebb/autograd.h"
#include "ebb/nn/module.h"
#include "ebb/reversible.h"

#pragma GCC visibility push(default)

namespace ebb::nn {

/// What a reversible block and a sequence of them share. The input holds both streams along `split_dim`.
/// Further inputs, such as masks, go to the branches that `routes` names, after their stream.
class Reversible : public Module {
 public:
  struct Routes {
    bool f = true;
    bool g = false;
  };

  Tensor forward(const Tensor& x) override;
  Tensors forward_all(TensorList inputs) override;
  /// Recovers the input from the output, to within rounding.
  Tensor inverse(const Tensor& y, TensorList further = {});

  /// From now on backward calls `step` for each parameter as soon as its gradient is complete, and then frees
  /// that gradient. With an optimiser: `[&](const Tensor& parameter) { optimizer.step(parameter); }`.
  RemoveHook step_in_backward(const std::function<void(const Tensor& parameter)>& step) const;

  ReversibleOptions options;
  Routes routes;

 protected:
  explicit Reversible(const ReversibleOptions& options) : options(options) {}

  virtual std::vector<Branch> branches(const Routes& routes, const Tensors& further) const = 0;

  friend class ReversibleSequence;
};

/// y1 = x1 + f(x2), y2 = x2 + g(y1), or the same with other couplings.
class ReversibleBlock : public Reversible {
 public:
  ReversibleBlock(ModulePtr f, ModulePtr g, const ReversibleOptions& options = {}, Coupling f_coupling = {},
                  Coupling g_coupling = {});

 protected:
  std::vector<Branch> branches(const Routes& routes, const Tensors& further) const override;

 private:
  Coupling f_coupling_;
  Coupling g_coupling_;
};

/// Blocks that share one pair of streams, split once and joined once. Its options override theirs.
class ReversibleSequence : public Reversible {
 public:
  explicit ReversibleSequence(std::vector<ReversibleBlock> blocks, const ReversibleOptions& options = {});

 protected:
  std::vector<Branch> branches(const Routes& routes, const Tensors& further) const override;
};

}  // namespace ebb::nn

#pragma GCC visibility pop
