#include "ops/apply.h"

#include "ops/copy.h"
#include "ops/execute.h"
#include "ops/interceptor.h"

namespace ebb {
namespace {

Interceptor* find_interceptor(Operands in) {
  Interceptor* transform = nullptr;
  Interceptor* tape = nullptr;
  for (const Tensor& x : in) {
    if (!x) continue;
    const detail::TensorImpl& impl = x.impl();
    if (Interceptor* owner = impl.proxy ? impl.proxy->interceptor : nullptr) {
      if (owner->level > (transform ? transform->level : 0)) transform = owner;
    }
    if (impl.history && impl.history->interceptor) tape = impl.history->interceptor;
  }
  if (transform) return transform;
  const Modes& current = modes();
  return tape && current.grad_enabled ? tape : current.tracer;
}

}  // namespace

Modes& modes() {
  thread_local Modes current;
  return current;
}

Tensors apply_all(const Operator& op, Operands in, const Attributes& attrs) {
  if (Interceptor* interceptor = find_interceptor(in)) return interceptor->intercept(op, in, attrs);
  Results results = execute_now(op, in, attrs);
  return {std::make_move_iterator(results.begin()), std::make_move_iterator(results.end())};
}

Tensor Apply::operator()(const Operator& op, Operands in, const Attributes& attrs) const {
  if (Interceptor* interceptor = find_interceptor(in))
    return std::move(interceptor->intercept(op, in, attrs)[0]);
  return std::move(execute_now(op, in, attrs)[0]);
}

void Tensor::read_as(DType dtype, void* destination) const {
  copy_elements(*this, borrow(destination, dtype, sizes()));
}

}  // namespace ebb
