#pragma once

#include "cpu/products/gemm.h"
#include "graph/passes/passes.h"

// The passes that fuse operators and pack weights for the CPU's kernels. cpu/backend.cc gives their order.

namespace ebb {

/// Replaces the slices, products and sum of a rotary embedding by one operator.
void fuse_rotary_embeddings(Graph& graph);

/// Has attention's products with the embeddings of distances compute just the scores that are read.
void fuse_relative_positions(Graph& graph);

/// Multiplies the bytes behind two dequantised operands. `fuse_linear` then takes in the scales.
void fuse_quantized_products(Graph& graph);

/// Fuses scales, biases, activations and quantisation into convolutions of bytes.
void fuse_integer_epilogues(Graph& graph);

/// Replaces the product of one-hot vectors and a constant matrix by a lookup.
void look_up_one_hots(Graph& graph);

/// Restates the norms and transposed convolutions that would be slow on channels-last images.
void suit_channels_last(Graph& graph);

/// Chooses a method for each convolution with constant weights, and packs them.
void pack_convolutions(Graph& graph, const LoadOptions& options);
/// For a training step: takes Winograd's method where the batch repays transforming the weight in every run.
void transform_step_convolutions(Graph& graph);

/// Fuses batch norms, constant scales and shifts, activations and residuals into packed convolutions.
void fuse_convolution_epilogues(Graph& graph);

/// Tiles depthwise convolutions together with their neighbours.
void fuse_separable_convolutions(Graph& graph);

/// Packs the constant matrices of products, and fuses the scales, biases, activations and residuals after
/// them.
void fuse_linear(Graph& graph, const LoadOptions& options);

/// How `fuse_linear` holds the matrix of a product that is likely to have these sizes.
kernels::Packing packing_for(int64_t rows, int64_t depth, int64_t columns, const LoadOptions& options);

/// A step of `fuse_linear`: has lookups read a table from the packed matrix of a product that shares it.
void tie_tables(Graph& graph, const LoadOptions& options);

/// A step of `fuse_linear`: packs the weights that stay in blocks. Lookups in them read the packed copy.
void pack_block_weights(Graph& graph);

/// A step of `fuse_linear`: computes attention's query, key and value in one product where they share an
/// input.
void merge_projections(Graph& graph);

/// A step of `fuse_linear`: merges two products that share an input and are multiplied together.
void fuse_gates(Graph& graph);

/// Makes elementwise maxima of a max pooling over few channels.
void separate_max_pools(Graph& graph);

/// Runs the lookups that one concatenation joins, and the sums over them, as one operator.
void fuse_lookups(Graph& graph);

/// Has layer and RMS normalisation take in the additions before them.
void fuse_residual_norms(Graph& graph);

/// Makes one tiled pass of connected elementwise operators.
void fuse_elementwise_chains(Graph& graph);

/// Makes the equal pieces of a tensor one node. It looks at their consumers, so it comes last.
void fuse_splits(Graph& graph, SplitMode mode);

}  // namespace ebb
