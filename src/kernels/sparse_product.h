#pragma once

#include <cstddef>

#include "kernels/panel.h"

// Products that skip the zeros of A, of which a ReLU leaves about half.
//
// A row of A is listed as its other elements, and each of those multiplies a wide strip of B straight from
// the L1 cache. Such a step has a load for every multiply-add, which x86 cores can just sustain. The sums run
// in the order of `multiply_panel`, so if B is finite they have the same values.
namespace ebb::kernels {

/// The columns in a strip, which is a whole number of panels.
int64_t strip_width();
/// Whether this instruction set can gain on these sizes, given enough zeros.
bool may_skip_zeros(int64_t columns, int64_t segment_length);
bool are_finite(const float* values, int64_t count);

/// The bytes of scratch for rows of so many segments.
int64_t sparse_scratch(int64_t rows, int64_t segments, int64_t segment_length);
/// Lists the product's A, whose columns are adjacent, in `scratch`. Returns false if it has too few zeros.
bool list_nonzeros(const PanelProduct& product, std::byte* scratch);
/// `multiply_panel` for the listed A and one strip, whose panels are `panel_step` apart, as are those of
/// `product.upcoming`.
void multiply_sparse(const PanelProduct& product, int64_t panel_step, std::byte* scratch);

}  // namespace ebb::kernels
