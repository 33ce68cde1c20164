#pragma once

#include "cuda/common/faults.h"
#include "cuda/common/strided.h"
#include "ops/indexing/combine.h"

namespace ebb::cuda {

/// Positions along an axis of `size`, as int32 or int64. One that is out of range is reported, and then reads
/// zeros or writes nothing.
struct Index {
  Array array;
  int64_t size = 0;
  bool wraps = true;  ///< Whether negative positions count from the end.
  Faults faults;
};

/// The operands are the output, x without the indexed axis, and the index.
struct Gather {
  std::byte *out, *x;
  Index index;
  Strided<3> loop;
  int64_t step;  ///< Of x along the indexed axis, in bytes.
  int bytes;     ///< Of an item of the loop.
};
void run(const Gather& gather);

/// Checks a dense index, and gives it as non-negative positions.
struct IndexCheck {
  int64_t* out;
  Index index;
  int64_t count;
};
void run(const IndexCheck& check);

/// An element of a row, as it is sorted: by key, and then by position. No two are equal, so the order is
/// stable.
struct alignas(16) SortEntry {
  uint64_t key;
  int64_t position;
};

/// Sorts rows of values, or of an index. The operands are the entries, in dense rows, and what is sorted.
struct Sort {
  Array values;  ///< Without data if it is the index that is sorted.
  Index index;
  bool descending;
  Strided<2> loop;
  int64_t length;
  SortEntry* buffers[2];
};
/// Returns the buffer that will hold the result.
const SortEntry* run(const Sort& sort);

/// The positions of the first `kept` entries of each row.
struct SortedPositions {
  int64_t* out;
  const SortEntry* entries;
  int64_t rows, length, kept;
};
void run(const SortedPositions& positions);

/// Writes by a sorted index, in which equal positions lie together. One thread combines all the values for a
/// position, in the index's order, so no atomics are needed and the bits are the CPU's. The operands are the
/// source, the output without the indexed axis, and the entries.
struct Scatter {
  Combine combine;
  Array out;
  std::byte* source;
  const SortEntry* entries;
  Strided<3> loop;
  Divider length;                 ///< Of a row of entries.
  int64_t out_step, source_step;  ///< Along the indexed axis, in bytes.
};
void run(const Scatter& scatter);

/// For each of `count` values, how many elements of its row of `sorted` precede it.
struct Search {
  int64_t* out;
  Array sorted, values;
  int64_t count, values_in_row, length;
  bool right;
};
void run(const Search& search);

/// The coordinates of a dense mask's true elements, given its running sums.
struct Nonzero {
  int64_t* out;
  int64_t rows;
  const int64_t* sums;
  int64_t count;
  int rank;
  Divider sizes[kMaxAxes];
};
void run(const Nonzero& nonzero);

/// Checks that `count` bounds rise from zero to `total`.
struct BoundsCheck {
  const int64_t* bounds;
  int64_t count, total;
  Faults faults;
};
void run(const BoundsCheck& check);

struct SegmentIds {
  int64_t* out;
  int64_t length;
  const int64_t* bounds;
  int64_t segments;
};
void run(const SegmentIds& ids);

}  // namespace ebb::cuda
