#include <numeric>

#include "core/check.h"
#include "ebb/nn/recurrent.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "ops/device.h"

namespace ebb::nn {
namespace {

std::vector<int64_t> read_counts(std::string_view op, std::string_view what, const Tensor& x) {
  require(x.rank() == 1 && x.numel() > 0, "{}: expected a list of {}, found shape {}", op, what, x.shape());
  std::vector<int64_t> counts = x.to_vector<int64_t>();
  for (const int64_t count : counts) require(count > 0, "{}: {} must be positive, found {}", op, what, count);
  return counts;
}

// Turns descending lengths into batch sizes, and back: entry i counts the values above i.
std::vector<int64_t> conjugate(const std::vector<int64_t>& descending) {
  std::vector<int64_t> result(static_cast<size_t>(descending[0]));
  size_t above = descending.size();
  for (size_t i = 0; i < result.size(); ++i) {
    while (descending[above - 1] <= static_cast<int64_t>(i)) --above;
    result[i] = static_cast<int64_t>(above);
  }
  return result;
}

}  // namespace

PackedSequence pack_padded_sequence(const Tensor& x, const Tensor& lengths, bool batch_first,
                                    bool enforce_sorted) {
  constexpr std::string_view kName = "pack_padded_sequence";
  require(x.rank() >= 2, "{}: expected at least 2 axes, found {}", kName, x.shape());
  const Tensor by_step = batch_first ? transpose(x, 0, 1) : x;
  const int64_t batch = by_step.size(1);
  std::vector<int64_t> sorted = read_counts(kName, "lengths", lengths);
  require(std::ssize(sorted) == batch, "{}: {} lengths for a batch of {}", kName, sorted.size(), batch);

  PackedSequence packed;
  std::vector<int64_t> order(sorted.size());
  std::iota(order.begin(), order.end(), 0);
  if (enforce_sorted) {
    require(std::is_sorted(sorted.rbegin(), sorted.rend()),
            "{}: lengths must not increase, unless enforce_sorted is false", kName);
  } else {
    const auto [values, indices] = sort(Tensor::of(sorted), 0, true);
    sorted = values.to_vector<int64_t>();
    order = indices.to_vector<int64_t>();
    packed.sorted_indices = move_to(indices, device_holding(x));
    packed.unsorted_indices = move_to(sort(indices).second, device_holding(x));
  }
  require(sorted[0] <= by_step.size(0), "{}: a length of {} in {} steps", kName, sorted[0], by_step.size(0));

  const std::vector<int64_t> batch_sizes = conjugate(sorted);
  std::vector<int64_t> rows;
  for (int64_t step = 0; step < sorted[0]; ++step) {
    for (int64_t i = 0; i < batch_sizes[step]; ++i) rows.push_back(step * batch + order[i]);
  }
  packed.data = index_select(flatten(by_step, 0, 1), 0, move_to(Tensor::of(rows), device_holding(x)));
  packed.batch_sizes = Tensor::of(batch_sizes);
  return packed;
}

std::pair<Tensor, Tensor> pad_packed_sequence(const PackedSequence& packed, bool batch_first,
                                              double padding_value, std::optional<int64_t> total_length) {
  constexpr std::string_view kName = "pad_packed_sequence";
  const std::vector<int64_t> batch_sizes = read_counts(kName, "batch sizes", packed.batch_sizes);
  const int64_t count = packed.data.size(0);
  require(std::is_sorted(batch_sizes.rbegin(), batch_sizes.rend()) && batch_sizes[0] <= count &&
              std::accumulate(batch_sizes.begin(), batch_sizes.end(), int64_t{0}) == count,
          "{}: the batch sizes must not increase, and must add up to the data's {} rows", kName, count);
  const int64_t steps = total_length.value_or(std::ssize(batch_sizes));
  require(steps >= std::ssize(batch_sizes), "{}: total_length {} is below the longest sequence's {}", kName,
          steps, batch_sizes.size());

  // The result is gathered from the data with one row of padding appended, which has the index `count`.
  Tensor rows = readable_on_host(full({steps, batch_sizes[0]}, count));
  int64_t next = 0;
  for (int64_t step = 0; step < std::ssize(batch_sizes); ++step) {
    int64_t* first = rows.data<int64_t>() + step * batch_sizes[0];
    std::iota(first, first + batch_sizes[step], next);
    next += batch_sizes[step];
  }
  Tensor lengths = Tensor::of(conjugate(batch_sizes));
  if (packed.unsorted_indices) {
    const Tensor order = move_to(packed.unsorted_indices, nullptr);
    rows = index_select(rows, 1, order);
    lengths = index_select(lengths, 0, order);
  }
  const OnDeviceOf beside(packed.data);
  rows = move_to(rows, creation_device());
  const Tensor padding = full(packed.data.shape().with(0, 1), padding_value, packed.data.dtype());
  return {index_select(cat({packed.data, padding}), 0, batch_first ? transpose(rows, 0, 1) : rows), lengths};
}

}  // namespace ebb::nn
