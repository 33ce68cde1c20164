#pragma once

#include <array>
#include <functional>

#include "core/arithmetic.h"
#include "ebb/load_options.h"
#include "ops/operator.h"

namespace ebb {

struct Graph;
struct Node;

/// A row of a back end's table: the name of an operator, and its kernel.
struct NamedKernel {
  std::string_view name;
  Kernel kernel;
};
using KernelTable = List<NamedKernel>;

/// The name of a kernel that serves every elementwise operator without a row of its own. It reads
/// `call.op.function`.
inline constexpr std::string_view kAnyElementwise = "elementwise";

/// How long memory will be kept, which lets an allocator choose where it comes from.
enum class Lifetime : uint8_t {
  kTensor,   ///< Often freed soon, and then asked for again.
  kArena,    ///< Kept from run to run.
  kWeights,  ///< Kept as long as the model, and written in full straight away.
};

/// A rough model of a device, in nanoseconds, by which the planner orders and repeats steps. It is fixed
/// rather than measured, so that a plan is the same on every run.
struct Timing {
  double call = 1;
  double per_flop = 0;
  double per_byte = 0;
  double claim = 0;  ///< For a thread to pick up a task.
  /// To wake threads and wait for them. Infinite if steps gain nothing from running on several threads at
  /// once.
  double fork_and_join = kInfinity;
};

/// All that Ebb knows of a device. docs/architecture.md says how to add one.
class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  std::string_view name() const { return name_; }
  /// The value of `Storage::device` for its memory.
  const Backend* device() const { return device_; }
  bool holds(const Tensor& x) const { return x.impl().storage->device == device_; }

  /// An uninitialised tensor. `strides` must be dense, or empty for row-major.
  Tensor allocate_tensor(Type type, Ints strides = {}) const;
  /// Uninitialised memory. The storage's `device` must be `device()`.
  virtual std::shared_ptr<detail::Storage> allocate(int64_t bytes, Lifetime lifetime) const = 0;
  /// As `copy_elements`. One of the two tensors may be on the host.
  virtual void copy(const Tensor& source, const Tensor& destination) const = 0;

  /// A device may only queue its copies and kernels. This waits for them, and throws if one has met bad
  /// input.
  virtual void wait() const {}
  /// Notes the work that `queue` asks of the device, without doing it. The result does that work, on the same
  /// addresses, each time that it is called. It is empty if the work cannot be recorded.
  virtual std::function<void()> record(FunctionRef<void()> /*queue*/) const { return {}; }

  /// The operator's kernel on this device. Its `run` is null if there is none.
  const Kernel& kernel_for(const Operator& op) const;
  /// The decomposition that stands in for a missing kernel. Null if the operator has a kernel or needs none.
  /// Throws if it needs one and has no decomposition.
  Decomposition decomposition_for(const Operator& op) const;

  /// Rewrites a model, or a traced training step, in ways that suit this device: fusing operators and packing
  /// weights. The passes that hold on any device have run, and every operator has a kernel.
  virtual void lower(Graph& /*graph*/, const LoadOptions& /*options*/) const {}
  virtual void lower_step(Graph& /*graph*/) const {}
  /// For a view in a plan: an operator that first copies x to a layout that serves the view's readers better.
  virtual const Operator* copy_before_view(const Node& /*view*/, const Tensor& /*x*/) const {
    return nullptr;
  }
  virtual Timing timing() const { return {}; }
  /// What to tell a user who loads a model with these options. Usually empty.
  virtual std::string_view warning_for(const LoadOptions& /*options*/) const { return {}; }

 protected:
  /// The tables must outlive it. Only the CPU's back end works in the memory of the host.
  Backend(std::string_view name, List<KernelTable> tables, bool is_host = false);

 private:
  struct Slot {
    uint64_t hash = 0;
    const Kernel* kernel = nullptr;
  };
  /// The slot that holds this hash, or the empty one where it would go.
  size_t slot_for(uint64_t hash) const;

  std::string_view name_;
  const Backend* device_;
  std::array<Slot, 1024> slots_ = {};
};

/// Defined in src/cpu. It runs whatever is in the memory of the host.
const Backend& cpu_backend();

/// The back end of the operands that are not on the host. Throws if they are on several devices.
const Backend& backend_of(Operands operands);

/// Has `fill` write to host memory, which is `out` itself unless that is on a device.
void write_from_host(const Tensor& out, FunctionRef<void(const Tensor& on_host)> fill);

/// Makes a kernel for any device out of `kRun`, a host kernel with no inputs and one output. It suits values
/// that start on the host anyway, such as a weight that is read from a file.
template <void (*kRun)(const Call&)>
constexpr Kernel from_host() {
  const auto run = [](const Call& call) {
    write_from_host(call.out[0], [&](const Tensor& out) { kRun({call.op, {}, {&out, 1}, call.attrs}); });
  };
  return {.run = run, .on_devices = true, .needs_host = true};
}

}  // namespace ebb
