#pragma once

#include "ops/backend.h"

// Each family of kernels has three kinds of file. A header describes the work as plain structs of addresses
// and sizes, each with a function `run` that queues it. A *.cu file has the code of the GPU. A *_op.cc file
// fills the structs in from tensors, and ends with its part of the back end's table.
namespace ebb::cuda {

KernelTable attention_kernels();
KernelTable convolution_kernels();
KernelTable elementwise_kernels();
KernelTable indexing_kernels();
KernelTable movement_kernels();
KernelTable norm_kernels();
KernelTable pooling_kernels();
KernelTable product_kernels();
KernelTable random_kernels();
KernelTable reduction_kernels();
KernelTable resample_kernels();
KernelTable training_kernels();

}  // namespace ebb::cuda
