#pragma once

#include "graph/passes/passes.h"

// The passes that suit a graph to the GPU's kernels. A short kernel costs about as much to start as to run,
// so most of them aim at fewer launches.
namespace ebb::cuda {

/// Has float32 products take in the bias after them, and gives them their precision.
void fuse_biases(Graph& graph, Precision precision);

/// Computes attention's query, key and value in one product where they share an input.
void merge_projections(Graph& graph);

/// Lays constant filters out channels-last, and makes each bias an addition, which a chain can take in.
void prepare_convolutions(Graph& graph, Precision precision);

/// Has layer and RMS normalisation take in the addition before them.
void fuse_residual_norms(Graph& graph);

/// Makes one kernel of connected elementwise operators.
void fuse_elementwise_chains(Graph& graph);

}  // namespace ebb::cuda
