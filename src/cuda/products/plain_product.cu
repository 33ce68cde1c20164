#include "cuda/products/plain_product.h"

#include "cpu/simd/scalar_math.h"
#include "cuda/common/launch.h"
#include "cuda/common/numbers.h"

namespace ebb::cuda {
namespace {

template <class T>
struct Multiplier : PlainProduct {
  __device__ void operator()(int64_t item) const {
    using kernels::scalar::add, kernels::scalar::mul;
    const Offsets<3> at = loop.locate(item);
    T sum = 0;
#pragma unroll 1
    for (int64_t i = 0; i < depth; ++i)
      sum = add(sum, mul(load<T>(a, at[1] + i * a_step), load<T>(b, at[2] + i * b_step)));
    store(out, at[0], sum);
  }
};

}  // namespace

void run(const PlainProduct& product) {
  if (is_floating(product.out.dtype)) return launch_threads(product.loop.count, Multiplier<double>{product});
  launch_threads(product.loop.count, Multiplier<int64_t>{product});
}

}  // namespace ebb::cuda
