#include "ops/sizes.h"

#include "core/visit.h"
#include "ops/backend.h"
#include "ops/interceptor.h"
#include "ops/rules.h"

namespace ebb {
namespace {

Types sizes_shape(Operands /*in*/, const Attributes& attrs) {
  return Type{attrs.as<SizesAttrs>().dtype, attrs.as<SizesAttrs>().sizes};
}

void sizes_kernel(const Call& call) {
  const Shape& values = call.attrs.as<SizesAttrs>().values;
  visit_width(call.out[0].dtype(), [&]<class T>() {
    T* out = reinterpret_cast<T*>(call.out[0].bytes());
    for (const Dim& value : values) *out++ = static_cast<T>(value.value());
  });
}

}  // namespace

constexpr Operator kSizes{
    .name = "sizes", .shape = sizes_shape, .cost = traffic, .kernel = from_host<sizes_kernel>()};

Tensor sizes_tensor(const Shape& sizes) {
  return apply(kSizes, {}, SizesAttrs{DType::kInt64, {sizes.rank()}, sizes});
}

Tensor size_tensor(const Dim& size) { return apply(kSizes, {}, SizesAttrs{DType::kInt64, {}, {size}}); }

Shape read_sizes(const Tensor& x) {
  require(!is_floating(x.dtype()), "expected sizes as integers, found {}", x.dtype());
  if (!x.has_data() && modes().tracer) return modes().tracer->read_sizes(x);
  const std::vector<int64_t> values = x.to_vector<int64_t>();
  return {values.begin(), values.end()};
}

}  // namespace ebb
