#pragma once

#include <optional>

#include "cuda/convolution/convolution.h"

// Convolutions by cuDNN. An *engine* is one of its algorithms. We take the first that its heuristics propose
// and that repeats its bits, transforms nothing (Winograd's and Fourier's transforms spread an error over a
// whole tile), and rounds no operand unless `may_round` allows TF32.
namespace ebb::cuda {

/// The workspace of the engine for arrays that are aligned to 16 bytes. Nothing if there is no such engine.
std::optional<int64_t> engine_workspace(const Convolution& convolution, bool may_round);

/// Returns false, with nothing queued, if no engine takes these arrays with this workspace.
bool try_to_convolve(const Convolution& convolution, bool may_round, const ConvolutionArrays& arrays,
                     std::byte* workspace, int64_t workspace_bytes);

void prepare_engines();

}  // namespace ebb::cuda
