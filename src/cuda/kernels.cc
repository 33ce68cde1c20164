#include "cuda/kernels.h"

#include "cuda/common/tables.h"
#include "cuda/convolution/engines.h"
#include "cuda/products/blas.h"

namespace ebb::cuda {

std::vector<KernelTable> kernel_tables() {
  return {attention_kernels(), convolution_kernels(), elementwise_kernels(), indexing_kernels(),
          movement_kernels(),  norm_kernels(),        pooling_kernels(),     product_kernels(),
          random_kernels(),    reduction_kernels(),   resample_kernels(),    training_kernels()};
}

void prepare_libraries() {
  prepare_blas();
  prepare_engines();
}

}  // namespace ebb::cuda
