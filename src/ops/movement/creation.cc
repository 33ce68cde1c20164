#include "ops/movement/creation.h"

#include <cmath>

#include "core/convert.h"
#include "core/visit.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "ops/device.h"
#include "ops/eager_layout.h"
#include "ops/interceptor.h"
#include "ops/movement/copy.h"
#include "ops/rules.h"

namespace ebb {
namespace {

Types sequence_shape(Operands in, const Attributes& attrs) {
  const auto& [length, dtype] = attrs.as<SequenceAttrs>();
  require_same_dtype("arange", in);
  require(in[0].shape().numel() == 1 && in[1].shape().numel() == 1,
          "arange: the start {} and the step {} must each be one number", in[0].shape(), in[1].shape());
  require(!known_less(length, 0), "arange: the length {} is negative", length);
  return Type{dtype, {length}};
}

DType default_dtype(const Scalar& value) {
  return is_floating(value.dtype()) ? DType::kFloat32 : value.dtype();
}

bool is_symbolic(const Scalar& value) { return !is_floating(value.dtype()) && !value.integer().is_static(); }

Dim floating_length(double start, double end, double step) {
  const double length = std::ceil((end - start) / step);
  require(std::abs(length) < 0x1p62, "arange: cannot count from {} to {} in steps of {}", start, end, step);
  return static_cast<int64_t>(length);
}

}  // namespace

/// start + i * step. The inputs are the two scalars, both int64 or both float64.
constexpr Operator kSequence{.name = "arange",
                             .dtypes = only(DType::kInt64) | only(DType::kFloat64),
                             .shape = sequence_shape,
                             .cost = per_output<2>};

Tensor scalar_tensor(const Scalar& value, DType dtype) {
  if (is_symbolic(value)) return to(size_tensor(value.integer()), dtype);
  Tensor result = Tensor::allocate(dtype, {});
  visit_dtype(dtype, [&]<class T>() {
    *result.data<T>() =
        is_floating(value.dtype()) ? convert<T>(value.to_double()) : convert<T>(value.integer().value());
  });
  return result;
}

Tensor uniform_value(const Shape& shape, const Scalar& value, DType dtype) {
  return expand(scalar_tensor(value, dtype), shape);
}

Tensor sequence(const Tensor& start, const Tensor& step, const Dim& length, DType dtype) {
  const DType wide =
      is_floating(start.dtype()) || is_floating(step.dtype()) ? DType::kFloat64 : DType::kInt64;
  return apply(kSequence, {to(start, wide), to(step, wide)}, SequenceAttrs{length, dtype});
}

Tensor full(const Shape& shape, const Scalar& value, std::optional<DType> dtype) {
  const DType type = dtype.value_or(default_dtype(value));
  if (is_integer(type) && !is_symbolic(value)) {
    // An unsigned dtype also takes small negative numbers, which wrap.
    const double span = std::ldexp(1, 8 * static_cast<int>(item_size(type)));
    const double number = value.to_double();
    const bool fits = number >= -span / 2 && number < (is_unsigned(type) ? span : span / 2);
    require(fits || (!is_floating(value.dtype()) && item_size(type) == 8), "full: {} does not fit in {}",
            number, type);
  }
  if (modes().tracer) {
    Tensor traced = uniform_value(shape, value, type);
    // The trace made this tensor, and so may change it in place: nothing else holds the scalar that it
    // repeats.
    traced.impl().base = nullptr;
    if (traced.has_data()) traced.impl().storage->folded = true;
    return traced;
  }
  Tensor result = allocate_on(modes().device, {type, shape.values()});
  copy_elements(scalar_tensor(value, type), result);
  return result;
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }
Tensor full_like(const Tensor& x, const Scalar& value) {
  const OnDeviceOf beside(x);
  return laid_out_like(full(x.shape(), value, x.dtype()), x);
}
Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, std::optional<DType> dtype) {
  require(is_symbolic(step) || step.to_double() != 0, "arange: the step must not be zero");
  const bool floating = is_floating(start.dtype()) || is_floating(end.dtype()) || is_floating(step.dtype());
  const auto whole = [](const Scalar& value) -> Dim {
    if (!is_floating(value.dtype())) return value.integer();
    const double number = value.to_double();
    require(number == std::trunc(number) && std::abs(number) < 0x1p53,
            "arange: with a symbolic size, the other arguments must be whole numbers, not {}", number);
    return static_cast<int64_t>(number);
  };
  const Dim length = floating && !is_symbolic(start) && !is_symbolic(end) && !is_symbolic(step)
                         ? floating_length(start.to_double(), end.to_double(), step.to_double())
                         : ceil_div(whole(end) - whole(start), whole(step));
  // For an integer dtype the start and the step are truncated, though the length came from their exact
  // values.
  const DType wide = floating && !(dtype && is_integer(*dtype)) ? DType::kFloat64 : DType::kInt64;
  return sequence(move_to(scalar_tensor(start, wide), creation_device()), scalar_tensor(step, wide),
                  max_dim(length, 0), dtype.value_or(floating ? DType::kFloat32 : DType::kInt64));
}

Tensor eye(const Dim& rows, const Dim& columns, DType dtype) {
  require(!known_less(rows, 0) && !known_less(columns, 0), "eye: [{},{}] has a negative size", rows, columns);
  return to(eq(unsqueeze(arange(0, rows), 1), arange(0, columns)), dtype);
}

}  // namespace ebb
