#pragma once

#include "ops/backend.h"

namespace ebb {

/// Where tensors come from and where kernel calls go. Eager code allocates and runs; the planner takes notes.
class Executor {
 public:
  explicit Executor(const Backend& backend) : backend(backend) {}
  virtual ~Executor() = default;
  /// The output's strides, for a kernel that has a stride rule. Eager code overrides this to get PyTorch's.
  virtual Ints output_strides(const Kernel& kernel, const Call& call, IntList sizes) const {
    return kernel.strides(call.in, sizes, call.attrs);
  }
  /// `strides` are dense, or empty for row-major.
  virtual Tensor allocate(Type type, Ints strides) = 0;
  /// Supplies the kernel's scratch, and runs or records the call.
  virtual void launch(const Kernel& kernel, const Call& call) = 0;

  const Backend& backend;
};

using Results = SmallVector<Tensor, 2>;

/// Checks the first input's dtype, and runs the shape rule.
Types infer_types(const Operator& op, Operands in, const Attributes& attrs);

/// Turns one call of an operator into views, or into kernel calls with the copies that they need. Inputs on
/// the host are copied to the executor's device. `kernel` is that device's kernel for the operator.
Results execute(Executor& executor, const Operator& op, const Kernel& kernel, Operands in,
                const Attributes& attrs);

/// `execute`, at once and unseen by interceptors, on the device of the inputs.
Results execute_now(const Operator& op, Operands in, const Attributes& attrs);

/// While this is set, the thread's eager calls copy any operand from the host, as a model's run does.
/// Otherwise they refuse all but single numbers.
bool& copies_host_operands();

/// Runs a kernel on operands that are already on its device, and laid out as it wants them.
void launch_now(const Operator& op, Operands in, Operands out, const Attributes& attrs);

/// Whether an operand is so large that the call may have to be interrupted in mid-course.
bool may_be_long(const Call& call);

/// Sees this thread's eager kernel calls while it is installed in `kernel_observer()`.
class KernelObserver {
 public:
  virtual ~KernelObserver() = default;
  /// Must call `kernel.run(call)`.
  virtual void run(const Kernel& kernel, const Call& call) = 0;
  /// Told of calls that need no kernel, such as views.
  virtual void note(const Operator& /*op*/) {}
};
KernelObserver*& kernel_observer();

}  // namespace ebb
