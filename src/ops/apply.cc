#include "ops/apply.h"

#include "core/check.h"
#include "ops/execute.h"
#include "ops/interceptor.h"
#include "ops/movement/copy.h"

namespace ebb {
namespace {

Interceptor* find_interceptor(const Operator& op, Operands in) {
  Interceptor* transform = nullptr;
  Interceptor* tape = nullptr;
  for (const Tensor& x : in) {
    if (!x) continue;
    const detail::TensorImpl& impl = x.impl();
    if (Interceptor* owner = impl.proxy ? impl.proxy->interceptor : nullptr) {
      if (owner->level > (transform ? transform->level : 0)) transform = owner;
    }
    require(
        !is_stale(impl) || (impl.storage && impl.storage == impl.base->storage),
        "{}: an input is a view of a tensor that has since been changed in place, in a trace or after its "
        "data was replaced; take the view again",
        op.name);
    if (!tape) tape = tape_of(impl);
  }
  if (transform) return transform;
  const Modes& current = modes();
  return tape && current.grad_enabled ? tape : current.tracer;
}

void link_to_base(const Tensor& view, const Tensor& source) {
  const bool is_copy = view.has_data() && view.impl().storage != source.impl().storage;
  if (view.is_same(source) || is_copy) return;
  view.impl().base = source.impl().base ? source.impl().base : source.shared_impl();
  view.impl().revision = view.impl().base->revision;
}

Results dispatch(const Operator& op, Operands in, const Attributes& attrs) {
  Interceptor* interceptor = find_interceptor(op, in);
  Results results = interceptor ? Results(interceptor->intercept(op, in, attrs)) : execute_now(op, in, attrs);
  if (op.view) {
    for (const Tensor& view : results) link_to_base(view, in[0]);
  }
  return results;
}

}  // namespace

Modes& modes() {
  thread_local Modes current;
  return current;
}

Tensors apply_all(const Operator& op, Operands in, const Attributes& attrs) {
  Results results = dispatch(op, in, attrs);
  return {std::make_move_iterator(results.begin()), std::make_move_iterator(results.end())};
}

Tensor Apply::operator()(const Operator& op, Operands in, const Attributes& attrs) const {
  return std::move(dispatch(op, in, attrs)[0]);
}

void Tensor::read_as(DType dtype, void* destination) const {
  copy_elements(*this, borrow(destination, dtype, sizes()));
}

}  // namespace ebb
