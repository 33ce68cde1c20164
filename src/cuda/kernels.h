#pragma once

#include <vector>

#include "ops/backend.h"

// What the back end is given by the code that computes. All work is queued on `stream()`.
namespace ebb::cuda {

std::vector<KernelTable> kernel_tables();

/// As `copy_elements`, with both tensors on the device.
void copy_on_device(const Tensor& source, const Tensor& destination);
/// The same from a tensor of one element on the host. Its value is read at once, and needs no transfer.
void fill_on_device(const Tensor& value, const Tensor& destination);

/// `precision` is that of the operands of float32 products and convolutions. Their sums are always float32.
void lower(Graph& graph, Precision precision);
void lower_step(Graph& graph);

/// Makes the handles of cuBLAS and cuDNN, which cannot be done while a graph is being captured.
void prepare_libraries();

}  // namespace ebb::cuda
