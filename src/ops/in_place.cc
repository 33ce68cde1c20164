#include "ops/in_place.h"

#include "core/overlap.h"
#include "core/untracked.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "ops/elementwise/binary.h"
#include "ops/execute.h"
#include "ops/movement/copy.h"
#include "ops/movement/creation.h"
#include "ops/rules.h"
#include "ops/transform.h"

namespace ebb {
namespace {

WriteInterceptor* find_interceptor(const Tensor& x, const Tensor& value) {
  Interceptor* found = nullptr;
  for (const Wrapper* wrapper : {wrapper_of(x), wrapper_of(value)}) {
    if (wrapper && (!found || wrapper->interceptor->level > found->level)) found = wrapper->interceptor;
  }
  if (!found && modes().grad_enabled) {
    for (const detail::TensorImpl* impl : {&x.impl(), &value.impl(), x.impl().base.get()}) {
      if (impl && !found) found = tape_of(*impl);
    }
  }
  return static_cast<WriteInterceptor*>(found);
}

bool is_already_made(const Tensor& x) {
  const WriteLog* made = write_modes().already_made;
  return made && x.has_data() && made->contains(owning_storage(x));
}

bool same_elements(const Tensor& a, const Tensor& b) {
  return a.bytes() == b.bytes() && a.dtype() == b.dtype() && same_layout(a, b);
}

/// True if every element is the same one in memory, as in the value of `fill_`.
bool is_uniform(const Tensor& x) {
  return x.has_data() && element_range(x.sizes(), x.strides()) == std::pair<int64_t, int64_t>(0, 1);
}

void count_write(std::string_view op, const Tensor& x) {
  require(x.impl().storage->writable, "{}: the tensor is read-only; clone it first", op);
  ++x.impl().storage->version;
  if (WriteLog* log = write_modes().log) log->insert(owning_storage(x));
}

/// A graph has no mutation, so a write only changes which value x stands for.
void rebind(std::string_view op, const Tensor& x, const Tensor& value) {
  require(!x.has_data() || x.impl().storage->folded,
          "{}: a trace cannot change a tensor that it did not compute; use the form that is not in place",
          op);
  forget_unshared_base(x);
  require(!x.impl().base,
          "{}: a trace cannot write through a view, `.data` or `detach()`; write to the tensor itself, and "
          "to a parameter under no_grad",
          op);
  const ScopedValue unrecorded(modes().grad_enabled, false);
  take_elements(x, value.has_data() ? clone(value) : value);
  ++x.impl().revision;
}

/// Runs the kernel with x as its output, if nothing needs converting, copying or recording, and returns
/// whether it did. This spares a temporary and a pass over memory.
bool combine_directly(std::string_view name, const Operator& op, const Tensor& x, const Operand& other) {
  const DType dtype = x.dtype();
  if (!is_floating(dtype) || is_half(dtype) || modes().tracer || !x.has_data() || !is_dense(x)) return false;
  const Tensor y = other.tensor() ? *other.tensor() : scalar_tensor(other.number(), dtype);
  if (!y.has_data() || y.dtype() != dtype || (y.rank() > 0 && y.shape() != x.shape())) return false;
  const Backend& backend = backend_of({x, y});
  if (!backend.holds(x) || !backend.holds(y) || !backend.kernel_for(op).overwrites.contains(0)) return false;
  if (find_interceptor(x, y) || may_overlap(x, y)) return false;
  if (is_already_made(x)) return true;
  begin_write(name, x);
  if (x.numel() > 0) launch_now(op, {x, y}, {x}, {});
  return true;
}

}  // namespace

WriteModes& write_modes() {
  thread_local WriteModes current;
  return current;
}

void take_elements(const Tensor& x, const Tensor& source) {
  detail::TensorImpl& impl = x.impl();
  detail::TensorImpl replacement = std::move(alias(source).impl());
  replacement.history = std::move(impl.history);
  replacement.revision = impl.revision;
  replacement.handle = impl.handle;
  impl = std::move(replacement);
}

void forget_unshared_base(const Tensor& x) {
  auto& base = x.impl().base;
  const bool is_traced_view_of_constant = base && base->storage && !x.has_data();
  if (!base || is_stale(x.impl()) || is_traced_view_of_constant) return;
  if (base.use_count() == 1 || base->storage != x.impl().storage) base = nullptr;
}

void begin_write(std::string_view op, const Tensor& x) {
  require(!repeats_elements(x),
          "{}: elements of the tensor (shape {}, strides {}) share memory; clone it first", op, x.shape(),
          x.strides());
  count_write(op, x);
}

void write_elements(std::string_view op, const Tensor& x, const Tensor& value) {
  if (modes().tracer || !x.has_data()) return rebind(op, x, value);
  const ScopedValue unrecorded(modes().grad_enabled, false);
  const bool direct = value.has_data() && !may_overlap(x, value);
  const bool unchanged = value.has_data() && same_elements(x, value);
  const Tensor source = direct || unchanged ? value : contiguous(clone(value));
  // One value can be written to elements that share memory, since the order does not matter.
  is_uniform(value) ? count_write(op, x) : begin_write(op, x);
  if (!unchanged) copy_elements(source, x);
}

void assign(std::string_view op, const Tensor& x, const Tensor& value) {
  if (is_already_made(x)) return;
  if (WriteInterceptor* interceptor = find_interceptor(x, value)) return interceptor->assign(op, x, value);
  write_elements(op, x, value);
}

const Tensor& copy_(const Tensor& x, const Tensor& source) {
  const Tensor value = to(source, x.dtype());
  if (value.shape() == x.shape()) {
    assign("copy_", x, value);
  } else {
    require(may_equal(broadcast_shapes("copy_", x.shape(), value.shape()), x.shape()),
            "copy_: cannot broadcast {} to {}", value.shape(), x.shape());
    assign("copy_", x, expand(value, x.shape()));
  }
  return x;
}

const Tensor& fill_(const Tensor& x, const Scalar& value) {
  assign("fill_", x, uniform_value(x.shape(), value, x.dtype()));
  return x;
}

const Tensor& zero_(const Tensor& x) { return fill_(x, 0); }

const Tensor& update_(std::string_view name, const Tensor& x, const std::function<Tensor()>& compute) {
  Tensor value;
  {
    const ScopedValue doomed(write_modes().doomed, owning_storage(physical(x)).get());
    value = compute();
  }
  require(may_equal(value.shape(), x.shape()), "{}: the result has shape {}, but the tensor has {}", name,
          value.shape(), x.shape());
  require(kind_of(value.dtype()) <= kind_of(x.dtype()), "{}: the result is {}, which {} cannot hold", name,
          value.dtype(), x.dtype());
  assign(name, x, to(value, x.dtype()));
  return x;
}

const Tensor& add_(const Tensor& x, const Operand& other) {
  return combine_directly("add_", kAdd, x, other) ? x : update_("add_", x, [&] { return add(x, other); });
}

const Tensor& sub_(const Tensor& x, const Operand& other) {
  return combine_directly("sub_", kSub, x, other) ? x : update_("sub_", x, [&] { return sub(x, other); });
}

const Tensor& mul_(const Tensor& x, const Operand& other) {
  return combine_directly("mul_", kMul, x, other) ? x : update_("mul_", x, [&] { return mul(x, other); });
}

const Tensor& div_(const Tensor& x, const Operand& other) {
  return combine_directly("div_", kDiv, x, other) ? x : update_("div_", x, [&] { return div(x, other); });
}

}  // namespace ebb
