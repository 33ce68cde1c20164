#include "ops/execute.h"

#include "core/allocator.h"
#include "core/overlap.h"
#include "core/threads/parallel.h"
#include "ops/eager_layout.h"
#include "ops/interceptor.h"
#include "ops/movement/copy.h"
#include "ops/rules.h"
#include "platform/cancellation.h"

namespace ebb {
namespace {

class EagerExecutor final : public Executor {
 public:
  using Executor::Executor;
  Ints output_strides(const Kernel& kernel, const Call& call, IntList sizes) const override {
    return eager_strides(kernel, call, sizes);
  }
  Tensor allocate(Type type, Ints strides) override {
    return backend.allocate_tensor(std::move(type), std::move(strides));
  }

  void launch(const Kernel& kernel, const Call& given) override {
    Call call = given;
    std::shared_ptr<detail::Storage> scratch;
    if (const int64_t bytes = kernel.scratch ? kernel.scratch(call) : 0; bytes > 0) {
      scratch = backend.allocate(bytes + kAlignment, Lifetime::kTensor);
      call.scratch = scratch->data + (-reinterpret_cast<uintptr_t>(scratch->data) % kAlignment);
    }
    constexpr int kBites = 64;
    const ScopedValue in_bites(bites_per_loop(), cancel_check() && may_be_long(call) ? kBites : 0);
    if (KernelObserver* observer = kernel_observer()) return observer->run(kernel, call);
    kernel.run(call);
  }
};

Tensor copy_of(Executor& executor, const Tensor& x, DType dtype, Ints strides) {
  Tensor copy = executor.allocate({dtype, x.shape()}, std::move(strides));
  if (x.numel() > 0) executor.launch(kCopy.kernel, {kCopy, {x}, {copy}, CopyAttrs{dtype}});
  return copy;
}

DType kernel_dtype(const Operator& op, DType dtype) { return op.widens_halves ? computed_as(dtype) : dtype; }

bool suits_kernel(const Backend& backend, const Operator& op, const Kernel& kernel, size_t position,
                  const Tensor& x) {
  return !x || ((backend.holds(x) || &op == &kCopy) && kernel_dtype(op, x.dtype()) == x.dtype() &&
                (!kernel.row_major.contains(position) || x.is_contiguous()) &&
                (!kernel.channels_last.contains(position) || is_channels_last(x)));
}

Tensor copy_for_kernel(Executor& executor, const Operator& op, const Kernel& kernel, size_t position,
                       const Tensor& x) {
  Ints strides;
  if (kernel.channels_last.contains(position)) {
    strides = channels_last_strides(x.sizes());
  } else if (!kernel.row_major.contains(position)) {
    strides = strides_in_order(x.sizes(), memory_order(x));
  }
  return copy_of(executor, x, kernel_dtype(op, x.dtype()), std::move(strides));
}

Results make_views(Executor& executor, const Operator& op, Tensor x, Types& types, const Attributes& attrs) {
  Results views;
  for (size_t i = 0; i < types.size(); ++i) {
    dense_bytes(x.dtype(), types[i].shape.values());
    std::optional<Layout> layout = op.view(x, types[i].shape, i, attrs);
    if (!layout) {
      x = copy_of(executor, x, x.dtype(), {});
      layout = op.view(x, types[i].shape, i, attrs);
    }
    if (!layout) fail("{}: cannot view {} as {}", op.name, x.shape(), types[i].shape);
    views.push_back(make_view(x, std::move(types[i].shape), std::move(*layout)));
  }
  return views;
}

Results call_kernel(Executor& executor, const Operator& op, const Kernel& kernel, Operands in, Types& types,
                    const Attributes& attrs) {
  Results out;
  bool empty = true;
  for (Type& type : types) {
    Ints strides =
        kernel.strides ? executor.output_strides(kernel, {op, in, {}, attrs}, type.shape.values()) : Ints();
    out.push_back(
        executor.allocate({kernel_dtype(op, type.dtype), std::move(type.shape)}, std::move(strides)));
    empty &= out.back().numel() == 0;
  }
  if (!empty) executor.launch(kernel, {op, in, out, attrs});
  for (size_t i = 0; i < out.size(); ++i) {
    if (out[i].dtype() != types[i].dtype)
      out[i] = copy_of(executor, out[i], types[i].dtype, out[i].strides());
  }
  return out;
}

void require_on_device(const Backend& backend, const Operator& op, Operands in) {
  for (const Tensor& x : in) {
    if (!x.has_data() || backend.holds(x)) continue;
    const auto [first, last] = element_range(x.sizes(), x.strides());
    require(last - first <= 1, "{}: expected tensors on one device, found {} and cpu (the input of shape {})",
            op.name, backend.name(), x.shape());
  }
}

}  // namespace

Types infer_types(const Operator& op, Operands in, const Attributes& attrs) {
  if (!in.empty() && in[0] && !op.dtypes.contains(in[0].dtype())) {
    fail("{}: {} is not supported (the input is {})", op.name, in[0].dtype(), to_string(type_of(in[0])));
  }
  return op.shape(in, attrs);
}

Results execute(Executor& executor, const Operator& op, const Kernel& kernel, Operands in,
                const Attributes& attrs) {
  bool ready = true;
  for (size_t i = 0; i < in.size(); ++i) {
    require(!in[i] || in[i].has_data(),
            "{}: input {} has no values; was it kept from a finished trace or vmap?", op.name, i);
    ready &= suits_kernel(executor.backend, op, kernel, i, in[i]);
  }
  if (op.dynamic) return TensorList(op.dynamic(in, attrs));
  Types types = infer_types(op, in, attrs);
  if (op.view) return make_views(executor, op, in[0], types, attrs);
  if (ready) return call_kernel(executor, op, kernel, in, types, attrs);

  SmallVector<Tensor, 4> prepared(in);
  for (size_t i = 0; i < in.size(); ++i) {
    if (!suits_kernel(executor.backend, op, kernel, i, in[i]))
      prepared[i] = copy_for_kernel(executor, op, kernel, i, in[i]);
  }
  return call_kernel(executor, op, kernel, prepared, types, attrs);
}

Results execute_now(const Operator& op, Operands in, const Attributes& attrs) {
  EagerExecutor executor(backend_of(in));
  if (executor.backend.device() && !copies_host_operands()) require_on_device(executor.backend, op, in);
  const Kernel& kernel = executor.backend.kernel_for(op);
  if (!kernel.run) {
    if (KernelObserver* observer = kernel_observer()) observer->note(op);
    if (const Decomposition decompose = executor.backend.decomposition_for(op)) {
      infer_types(op, in, attrs);
      const ScopedValue unseen(modes(), Modes{.grad_enabled = false, .device = executor.backend.device()});
      return TensorList(decompose(in, attrs));
    }
  }
  return execute(executor, op, kernel, in, attrs);
}

bool& copies_host_operands() {
  thread_local bool copies = false;
  return copies;
}

void launch_now(const Operator& op, Operands in, Operands out, const Attributes& attrs) {
  EagerExecutor executor(backend_of(in));
  const Kernel& kernel = executor.backend.kernel_for(op);
  require(kernel.run, "{}: the {} back end has no kernel for it", op.name, executor.backend.name());
  executor.launch(kernel, {op, in, out, attrs});
}

bool may_be_long(const Call& call) {
  const auto is_large = [](const Tensor& x) { return x && x.numel() > kLongOperand; };
  return std::ranges::any_of(call.in, is_large) || std::ranges::any_of(call.out, is_large);
}

KernelObserver*& kernel_observer() {
  thread_local KernelObserver* observer = nullptr;
  return observer;
}

}  // namespace ebb
