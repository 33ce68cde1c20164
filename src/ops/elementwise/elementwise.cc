#include "ops/elementwise/elementwise.h"

#include <atomic>

#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ops/elementwise/default_float.h"
#include "ops/interceptor.h"
#include "ops/movement/creation.h"

namespace ebb {
namespace {

std::atomic<DType> chosen_float = DType::kFloat32;

/// How much say an operand has in the result's dtype: tensors with axes most, then those without, then
/// numbers.
int authority(const Operand& operand) { return operand.tensor() ? 1 + (operand.tensor()->rank() > 0) : 0; }

DType own_dtype(const Operand& operand) {
  if (operand.tensor()) return operand.tensor()->dtype();
  return is_floating(operand.number().dtype()) ? default_float() : operand.number().dtype();
}

}  // namespace

DType default_float() {
  const DType chosen = chosen_float.load(std::memory_order_relaxed);
  if (chosen == DType::kFloat32) return chosen;
  return !modes().tracer || modes().tracer == tracer_of_eager_code() ? chosen : DType::kFloat32;
}

const Recorder*& tracer_of_eager_code() {
  thread_local const Recorder* tracer = nullptr;
  return tracer;
}

void set_default_float(DType dtype) { chosen_float = dtype; }

Types elementwise_type(std::string_view op, Function function, Operands in) {
  const bool compares = function >= Function::kEq && function <= Function::kGe;
  Type type{compares ? DType::kBool : in.back().dtype(), in[0].shape()};
  for (const Tensor& x : in.subspan(1)) {
    if (x.dtype() != in.back().dtype() || x.dtype() != in[0].dtype()) {
      require_same_dtype(op, in.subspan(function == Function::kWhere ? 1 : 0));
    }
    if (x.rank() > 0 && x.shape() != type.shape) type.shape = broadcast_shapes(op, type.shape, x.shape());
  }
  return type;
}

Tensors broadcast_gradients(const Backward& backward, FunctionRef<Tensor(size_t)> partial) {
  Tensors gradients(backward.in.size());
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (backward.needs[i]) gradients[i] = sum_to_size(partial(i), backward.in[i].shape());
  }
  return gradients;
}

Tensors zero_gradients(const Backward& backward) {
  return broadcast_gradients(backward,
                             [&](size_t i) { return zeros(backward.in[i].shape(), backward.in[i].dtype()); });
}

Tensor as_floating(const Tensor& x) { return is_floating(x.dtype()) ? x : to(x, default_float()); }

Tensor widened(const Tensor& x) { return x && is_half(x.dtype()) ? to(x, DType::kFloat32) : x; }

DType comparison_type(const Operand& a, const Operand& b) {
  const DType dtype = result_type(a, b);
  if (!is_integer(dtype) || item_size(dtype) == 8 || (a.tensor() && b.tensor())) return dtype;
  const Dim& number = (a.tensor() ? b : a).number().integer();
  const int64_t values = int64_t{1} << (8 * item_size(dtype));
  const int64_t low = is_unsigned(dtype) ? 0 : -values / 2;
  return lowest(number) >= low && highest(number) < low + values ? dtype : DType::kInt64;
}

Tensor as_tensor(const Operand& operand, DType dtype) {
  const Tensor* tensor = operand.tensor();
  return tensor ? to(*tensor, dtype) : scalar_tensor(operand.number(), dtype);
}

std::optional<double> constant_value(const Operand& operand) {
  const Tensor* tensor = operand.tensor();
  if (!tensor)
    return operand.number().integer().is_static() ? std::optional(operand.number().to_double())
                                                  : std::nullopt;
  if (!tensor->has_data() || tensor->numel() != 1 || tape_of(tensor->impl()) || tensor->impl().proxy)
    return {};
  return tensor->item<double>();
}

bool can_fuse_backward(Operands operands) {
  const auto is_transformed = [](const Tensor& x) {
    const detail::Annotation* proxy = x ? x.impl().proxy.get() : nullptr;
    return proxy && proxy->interceptor && proxy->interceptor->level > 0;
  };
  return !modes().grad_enabled && operands[0].dtype() != DType::kFloat64 &&
         std::none_of(operands.begin(), operands.end(), is_transformed);
}

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (is_half(a) && is_half(b)) return DType::kFloat32;
  if (is_unsigned(a) == is_unsigned(b)) return std::max(a, b);
  if (is_unsigned(b)) std::swap(a, b);
  require(a != DType::kUInt64, "no dtype holds both {} and {}; convert one of them first", a, b);
  const DType holds_unsigned = a == DType::kUInt8    ? DType::kInt16
                               : a == DType::kUInt16 ? DType::kInt32
                                                     : DType::kInt64;
  return std::max(holds_unsigned, b);
}

DType result_type(const Operand& a, const Operand& b) {
  const DType first = own_dtype(a);
  const DType second = own_dtype(b);
  if (authority(a) == authority(b) || kind_of(first) != kind_of(second)) return promote_types(first, second);
  return authority(a) > authority(b) ? first : second;
}

}  // namespace ebb
