#include "cuda/indexing/indexing.h"

#include "cpu/simd/scalar_math.h"
#include "cuda/common/launch.h"
#include "cuda/common/numbers.h"

namespace ebb::cuda {
namespace {

namespace scalar = kernels::scalar;

constexpr int64_t kStray = -1;

__device__ int64_t position_at(const Index& index, int64_t offset) {
  const int64_t given = index.array.dtype == DType::kInt64 ? element<int64_t>(index.array.data, offset)
                                                           : element<int32_t>(index.array.data, offset);
  const int64_t position = given < 0 && index.wraps ? given + index.size : given;
  if (position >= 0 && position < index.size) return position;
  report(index.faults, Fault::kIndex, given, index.size);
  return kStray;
}

/// How many of the numbers below `count` satisfy `holds`, which is true for the first ones only.
template <class Holds>
__device__ int64_t count_leading(int64_t count, Holds holds) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = low + (count - low) / 2;
    if (holds(middle)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

struct Gatherer : Gather {
  __device__ void operator()(int64_t item) const {
    const Offsets<3> at = loop.locate(item);
    const int64_t position = position_at(index, at[2]);
    if (position != kStray) return move_bytes(out + at[0], x + at[1] + position * step, bytes);
    for (int i = 0; i < bytes; ++i) out[at[0] + i] = std::byte{0};
  }
};

struct IndexChecker : IndexCheck {
  __device__ void operator()(int64_t i) const {
    const int64_t position = position_at(index, i * item_size(index.array.dtype));
    out[i] = position == kStray ? 0 : position;
  }
};

struct KeyMaker : Sort {
  Divider row;

  __device__ void operator()(int64_t item) const {
    const Offsets<2> at = loop.locate(item);
    const uint64_t key =
        values.data ? order_key(values, at[1]) : static_cast<uint64_t>(position_at(index, at[1]));
    int64_t place = at[0] / int64_t{sizeof(SortEntry)};
    SortEntry& entry = buffers[0][place];
    entry = {descending ? ~key : key, row.split(place)};
  }
};

/// One pass of a merge sort in which each entry finds its own place, so that threads never wait for each
/// other. The first pass sorts short runs by counting, and each later one merges pairs of runs.
struct SortPass {
  static constexpr int64_t kFirstRun = 32;

  const SortEntry* from;
  SortEntry* to;
  Divider length;
  int64_t run;  ///< The length of the runs that this pass makes, a power of two.

  __device__ void operator()(int64_t item) const {
    const SortEntry own = from[item];
    int64_t row = item;
    const int64_t start = item - (length.split(row) & (run - 1));
    const int64_t end = std::min(start + run, (row + 1) * length.value());
    const auto precedes = [&](int64_t other) {
      const SortEntry entry = from[other];
      return entry.key < own.key || (entry.key == own.key && entry.position < own.position);
    };
    int64_t rank = 0;
    if (run == kFirstRun) {
      for (int64_t other = start; other < end; ++other) rank += precedes(other);
    } else if (const int64_t middle = std::min(start + run / 2, end); item < middle) {
      rank = item - start + count_leading(end - middle, [&](int64_t i) { return precedes(middle + i); });
    } else {
      rank = item - middle + count_leading(middle - start, [&](int64_t i) { return precedes(start + i); });
    }
    to[start + rank] = own;
  }
};

struct PositionReader : SortedPositions {
  Divider per_row;

  __device__ void operator()(int64_t item) const {
    int64_t row = item;
    const int64_t place = per_row.split(row);
    out[item] = entries[row * length + place].position;
  }
};

struct Scatterer : Scatter {
  __device__ void operator()(int64_t item) const {
    const Offsets<3> at = loop.locate(item);
    int64_t row = at[2] / int64_t{sizeof(SortEntry)};
    const int64_t first = length.split(row);
    const SortEntry* const sorted = entries + row * length.value();
    const auto position = static_cast<int64_t>(sorted[first].key);
    if (position == kStray || (first > 0 && sorted[first - 1].key == sorted[first].key)) return;
    with_element(out, at[1] + position * out_step, [&](auto& place) {
      auto total = place;
      for (int64_t i = first; i < length.value() && sorted[i].key == sorted[first].key; ++i)
        total = combined(
            total, element<decltype(total)>(source, at[0] + (sorted[i].position - first) * source_step));
      place = total;
    });
  }

  template <class T>
  __device__ T combined(T total, T value) const {
    switch (combine) {
      case Combine::kSum:
        return out.dtype == DType::kBool ? scalar::maximum(total, value) : scalar::add(total, value);
      case Combine::kProduct: return scalar::mul(total, value);
      case Combine::kMax: return scalar::maximum(total, value);
      case Combine::kMin: return scalar::minimum(total, value);
      default: return value;
    }
  }
};

struct Searcher : Search {
  __device__ void operator()(int64_t i) const {
    const int64_t item = item_size(values.dtype), row = i / values_in_row * length;
    const uint64_t sought = order_key(values, i * item);
    const bool is_nan = is_floating(values.dtype) && sought == UINT64_MAX;
    out[i] = count_leading(length, [&](int64_t k) {
      const uint64_t bound = order_key(sorted, (row + k) * item);
      return is_nan || bound < sought || (right && bound == sought);
    });
  }
};

struct NonzeroWriter : Nonzero {
  __device__ void operator()(int64_t i) const {
    const int64_t row = i > 0 ? sums[i - 1] : 0;
    if (sums[i] == row || row >= rows) return;
    for (int axis = rank - 1; axis >= 0; --axis) out[row * rank + axis] = sizes[axis].split(i);
  }
};

struct BoundsChecker : BoundsCheck {
  __device__ void operator()(int64_t i) const {
    const bool rises = i == 0 ? bounds[0] == 0 : bounds[i] >= bounds[i - 1];
    if (!rises || bounds[i] > total || (i + 1 == count && bounds[i] != total))
      report(faults, Fault::kOffsets, i, total);
  }
};

struct SegmentFinder : SegmentIds {
  __device__ void operator()(int64_t i) const {
    out[i] = count_leading(segments - 1, [&](int64_t segment) { return bounds[segment + 1] <= i; });
  }
};

}  // namespace

void run(const Gather& gather) { launch_threads(gather.loop.count, Gatherer{gather}); }
void run(const IndexCheck& check) { launch_threads(check.count, IndexChecker{check}); }

const SortEntry* run(const Sort& sort) {
  launch_threads(sort.loop.count, KeyMaker{sort, Divider(sort.length)});
  int current = 0;
  for (int64_t sorted = 1; sorted < sort.length; current = 1 - current) {
    sorted = sorted == 1 ? SortPass::kFirstRun : 2 * sorted;
    launch_threads(sort.loop.count,
                   SortPass{sort.buffers[current], sort.buffers[1 - current], Divider(sort.length), sorted});
  }
  return sort.buffers[current];
}

void run(const SortedPositions& positions) {
  launch_threads(positions.rows * positions.kept, PositionReader{positions, Divider(positions.kept)});
}

void run(const Scatter& scatter) { launch_threads(scatter.loop.count, Scatterer{scatter}); }
void run(const Search& search) { launch_threads(search.count, Searcher{search}); }
void run(const Nonzero& nonzero) { launch_threads(nonzero.count, NonzeroWriter{nonzero}); }
void run(const BoundsCheck& check) { launch_threads(check.count, BoundsChecker{check}); }
void run(const SegmentIds& ids) { launch_threads(ids.length, SegmentFinder{ids}); }

}  // namespace ebb::cuda
