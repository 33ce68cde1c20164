#pragma once

#include "kernels/panel.h"

// Products with two thirds of the multiplications, by Winograd's identity for inner products:
//
//     a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The last two terms belong to a row of A and to a column of B alone, so they are summed just once. A pair
// then costs two additions and one multiply-add. AMD's Zen has adders beside its multipliers, which a plain
// product leaves idle: one pair and one plain step keep all four units busy, and do three steps in the time
// of two.
//
// The identity is accurate only if a and b are of one size. So rows and columns are scaled by powers of two
// to a common root mean square, and the identity is used only where enough of their elements are near it that
// large ones are bound to meet. Everything else takes the plain tile: infinities and NaN, sparse or
// structured weights, and rows dominated by a few elements.
namespace ebb::kernels {

/// The width of a balanced panel. Three rows of it must fit the registers beside the sums.
inline constexpr int kPairedVectors = 2;
/// The most steps of one product, and the rows that `balance_panel` appends.
inline constexpr int64_t kMaxPairedDepth = 512;
inline constexpr int64_t kBalanceRows = 2;
/// Rows of A take the identity, or do without, in groups of this many, and the two round differently. So cut
/// A only at its multiples, unless the cuts are always the same.
inline constexpr int64_t kPairedGroup = 8;
/// The floats in a prepared row of A.
inline constexpr int64_t kPairedStride = kMaxPairedDepth + 16;

/// Whether this CPU gains, on weights of these sizes. The rest works on any CPU.
bool pairing_pays(int64_t depth, int64_t columns);

/// Scales the columns of a panel in place, and appends their scales and their sums of b0 b1. `stride` is the
/// width rounded up to whole vectors.
void balance_panel(float* panel, int64_t depth, int64_t stride);

/// Copies rows of A, whose columns are adjacent, with their scales and their sums of a0 a1.
void prepare_paired_rows(Matrix a, int64_t rows, int64_t depth, float* prepared);

/// `multiply_panel` for a balanced panel. Without `prepared` rows it takes plain steps. With them,
/// `product.a` must still be the matrix that they came from.
void multiply_paired(PanelProduct product, const float* prepared);

}  // namespace ebb::kernels
