// A block owns one tile of a result, and walks over all the scores that go into it, so no sum needs an
// atomic. A result that is wider than a tile has several blocks, each of which computes the scores for
// itself. Tiles that lie wholly above the diagonal of a causal mask are skipped.
#include "cuda/attention/attention.h"

#include <cmath>

#include "core/arithmetic.h"
#include "cuda/attention/tiles.h"

namespace ebb::cuda {
namespace {

using namespace tiles;

/// A tile of one head's matrix.
struct Place {
  int64_t batch, head, top, left;
};

/// Numbers the tiles of all heads.
struct Tiling {
  Tiling(int64_t batches, int64_t heads, int64_t rows, int64_t columns)
      : heads(heads),
        down(ceil_div(rows, kSide)),
        across(ceil_div(columns, kSide)),
        count(batches * heads * down * across) {}

  __device__ Place operator[](int64_t tile) const {
    const int64_t matrix = tile / (down * across), within = tile % (down * across);
    return {matrix / heads, matrix % heads, within / across * kSide, within % across * kSide};
  }

  int64_t heads, down, across, count;
};

/// The softmax of this thread's rows, as far as the keys that have been seen.
struct RunningSoftmax {
  float largest[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  float sum[4] = {};  ///< Over this thread's columns alone.

  __device__ float shift(int r) const { return largest[r] == -INFINITY ? 0 : largest[r]; }

  /// Turns the scores into numerators, and calls `rescale(row, factor)` for whatever was summed from earlier
  /// ones. The maximum passes over a NaN, which still reaches the sum.
  template <class Rescale>
  __device__ __forceinline__ void take_in(Tile& scores, Rescale rescale) {
    four_times([&](int r) {
      const float before = largest[r];
      four_times([&](int c) { largest[r] = std::fmax(largest[r], scores.at[r][c]); });
      largest[r] = across_row(largest[r], [](float a, float b) { return std::fmax(a, b); });
      const float factor = std::exp(before - shift(r));
      sum[r] *= factor;
      rescale(r, factor);
      four_times([&](int c) { sum[r] += scores.at[r][c] = std::exp(scores.at[r][c] - shift(r)); });
    });
  }
};

__device__ float sum_across_row(float value) {
  return across_row(value, [](float a, float b) { return a + b; });
}

/// A factor of zero marks a row that is zeroed, whatever it holds.
__device__ float times(float value, float factor) { return factor == 0 ? 0 : value * factor; }

struct Scorer : Attention {
  __device__ int64_t visible_keys(int64_t top) const { return causal ? std::min(keys, top + kSide) : keys; }

  /// From the sum of a row's numerators. For a fully masked row it is infinite, and gives NaN.
  __device__ float factor_for(float sum) const {
    return (zeroes_masked_rows && sum == 0) || (zeroes_all_nans && !(sum > 0)) ? 0 : 1 / sum;
  }

  /// Masked, and with minus infinity beyond the last key.
  __device__ __forceinline__ Tile scores(int64_t batch, int64_t head, int64_t top, int64_t left) const {
    // A scale that shrinks goes on the query, and one that enlarges on the scores, so nothing overflows
    // needlessly.
    const bool shrinks = std::abs(scale) < 1;
    Tile tile = dot_products({query.of(batch, head), top, queries}, shrinks ? scale : 1,
                             {key.of(batch, head / group), left, keys}, depth);
    const Part<const float> biases(bias.of(batch, head), top, queries, left, keys);
    const Part<const uint8_t> kept(keep.of(batch, head), top, queries, left, keys);
    for_each_element([&](int r, int c) {
      const int row = first_row() + r, column = first_column() + c;
      float& score = tile.at[r][c];
      if (!shrinks) score *= scale;
      if (keep.data && kept.contains(row, column) && !kept.matrix.at(row, column)) score = fill;
      if (bias.data && biases.contains(row, column)) score += biases.matrix.at(row, column);
      if (causal && column - row > top - left) score += -INFINITY;
      if (column >= biases.columns) score = -INFINITY;
    });
    return tile;
  }
};

struct Attender : Scorer {
  Heads<float> out;
  Tiling tiling;

  __device__ void operator()(int64_t tile) const {
    const Place p = tiling[tile];
    RunningSoftmax softmax;
    Tile sums{};
    for (int64_t first = 0; first < visible_keys(p.top); first += kSide) {
      Tile weights = scores(p.batch, p.head, p.top, first);
      softmax.take_in(weights,
                      [&](int r, float factor) { four_times([&](int c) { sums.at[r][c] *= factor; }); });
      add_product<false>(sums, weights,
                         {value.of(p.batch, p.head / group), first, keys, p.left, value_depth});
    }
    four_times([&](int r) {
      const float factor = factor_for(sum_across_row(softmax.sum[r]));
      four_times([&](int c) { sums.at[r][c] = times(sums.at[r][c], factor); });
    });
    store({out.of(p.batch, p.head), p.top, queries, p.left, value_depth}, sums);
  }
};

struct Differentiator : Scorer {
  Heads<const float> incoming;
  SoftmaxRow* rows;
  Tiling tiling;

  __device__ SoftmaxRow* rows_of(int64_t batch, int64_t head) const {
    return rows + (batch * heads + head) * queries;
  }

  __device__ __forceinline__ Tile of_probabilities(int64_t batch, int64_t head, int64_t top,
                                                   int64_t left) const {
    return dot_products({incoming.of(batch, head), top, queries}, 1,
                        {value.of(batch, head / group), left, keys}, value_depth);
  }

  /// A tile of the probabilities, and of the gradient of query key^T.
  __device__ __forceinline__ void recompute(int64_t batch, int64_t head, int64_t top, int64_t left,
                                            Tile& probabilities, Tile& gradients) const {
    probabilities = scores(batch, head, top, left);
    gradients = of_probabilities(batch, head, top, left);
    four_times([&](int r) {
      const int64_t index = top + first_row() + r;
      const SoftmaxRow row = index < queries ? rows_of(batch, head)[index] : SoftmaxRow{};
      four_times([&](int c) {
        probabilities.at[r][c] = times(std::exp(probabilities.at[r][c] - row.shift), row.factor);
        gradients.at[r][c] = probabilities.at[r][c] * scale * (gradients.at[r][c] - row.mean);
      });
    });
  }
};

struct RowFinder : Differentiator {
  __device__ void operator()(int64_t tile) const {
    const Place p = tiling[tile];
    RunningSoftmax softmax;
    float weighted[4] = {};
    for (int64_t first = 0; first < visible_keys(p.top); first += kSide) {
      Tile weights = scores(p.batch, p.head, p.top, first);
      softmax.take_in(weights, [&](int r, float factor) { weighted[r] *= factor; });
      const Tile gradients = of_probabilities(p.batch, p.head, p.top, first);
      for_each_element(
          [&](int r, int c) { weighted[r] = std::fma(weights.at[r][c], gradients.at[r][c], weighted[r]); });
    }
    four_times([&](int r) {
      const float factor = factor_for(sum_across_row(softmax.sum[r]));
      const float mean = times(sum_across_row(weighted[r]), factor);
      if (const int64_t index = p.top + first_row() + r; index < queries && first_column() == 0)
        rows_of(p.batch, p.head)[index] = {softmax.shift(r), factor, mean};
    });
  }
};

struct QueryGradient : Differentiator {
  Heads<float> dquery;

  __device__ void operator()(int64_t tile) const {
    const Place p = tiling[tile];
    Tile sums{}, probabilities, gradients;
    for (int64_t first = 0; first < visible_keys(p.top); first += kSide) {
      recompute(p.batch, p.head, p.top, first, probabilities, gradients);
      add_product<false>(sums, gradients, {key.of(p.batch, p.head / group), first, keys, p.left, depth});
    }
    store({dquery.of(p.batch, p.head), p.top, queries, p.left, depth}, sums);
  }
};

/// Its tiles are of the heads of the key, each of which sums over a group of the query's.
struct KeyAndValueGradients : Differentiator {
  Heads<float> dkey, dvalue;

  __device__ void operator()(int64_t tile) const {
    const Place p = tiling[tile];
    Tile of_key{}, of_value{}, probabilities, gradients;
    for (int64_t head = p.head * group; head < (p.head + 1) * group; ++head) {
      for (int64_t first = causal ? p.top : 0; first < queries; first += kSide) {
        recompute(p.batch, head, first, p.top, probabilities, gradients);
        add_product<true>(of_key, gradients, {query.of(p.batch, head), first, queries, p.left, depth});
        add_product<true>(of_value, probabilities,
                          {incoming.of(p.batch, head), first, queries, p.left, value_depth});
      }
    }
    store({dkey.of(p.batch, p.head), p.top, keys, p.left, depth}, of_key);
    store({dvalue.of(p.batch, p.head), p.top, keys, p.left, value_depth}, of_value);
  }
};

template <class Work>
void launch_tiles(const Work& work) {
  // With two blocks, one can multiply while the other waits for memory.
  launch_blocks<kBlock, 2>(work.tiling.count, kSharedBytes, work);
}

}  // namespace

void run(const AttentionForward& forward) {
  const Attention& a = forward.attention;
  launch_tiles(Attender{{a}, forward.out, {a.batches, a.heads, a.queries, a.value_depth}});
}

void run(const AttentionBackward& backward) {
  const Attention& a = backward.attention;
  const auto over = [&](int64_t heads, int64_t rows, int64_t columns) {
    return Differentiator{{a}, backward.incoming, backward.rows, {a.batches, heads, rows, columns}};
  };
  launch_tiles(RowFinder{over(a.heads, a.queries, 1)});
  launch_tiles(QueryGradient{over(a.heads, a.queries, a.depth), backward.dquery});
  launch_tiles(KeyAndValueGradients{over(a.heads / a.group, a.keys, std::max(a.depth, a.value_depth)),
                                    backward.dkey, backward.dvalue});
}

}  // namespace ebb::cuda
