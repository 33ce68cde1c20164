#pragma once

#include "cpu/products/micro/bytes.h"

// Products of bytes as they are, on x86 without a dot instruction. narrow_sums.cc explains the method.
namespace ebb::kernels {

/// For each length of run, the largest sum of squares in one row of A. Padded to a vector of four.
using RowEnergies = std::array<int32_t, 4>;

/// Whether the panel's weights are too small for `vpmaddubsw` to saturate.
inline bool suits_narrow_sums(const PanelProduct& p) { return panel_notes(p).may_saturate == 0; }

/// For a panel of four vectors that suits. `energies` has room for every row, and is filled unless
/// `are_measured`, which is then set. `p.scratch` must be as large as the panel.
void multiply_in_narrow_sums(const PanelProduct& p, RowEnergies* energies, bool& are_measured);

}  // namespace ebb::kernels
