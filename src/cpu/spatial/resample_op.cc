// Resizing along one axis. Each output is a weighted sum of a few inputs, its taps. The taps are tabulated
// once, and then applied to strided rows.

#include <cstring>

#include "cpu/kernels.h"
#include "cpu/spatial/weighted_sum.h"
#include "ops/spatial/axis_map.h"

namespace ebb {
namespace {

using kernels::Tap;
using Taps = std::span<Tap>;

/// Gives each row of the result its taps, which lie in `pool`. The input's elements are `stride` bytes apart.
void tabulate(const AxisMap& map, bool transposed, int64_t stride, std::span<Taps> rows, Tap* pool) {
  std::fill(rows.begin(), rows.end(), Taps(pool, 0));
  const auto for_each_entry = [&](const auto& body) {
    for (int64_t output = 0; output < map.outputs(); ++output) {
      map.for_each_tap<FunctionRef<void(int64_t, double)>>(output, [&](int64_t input, double weight) {
        Taps& row = rows[transposed ? input : output];
        row = {row.data(), row.size() + 1};
        body(row, Tap{(transposed ? output : input) * stride, weight});
      });
    }
  };
  for_each_entry([](Taps, Tap) {});
  for (Taps& row : rows) row = {std::exchange(pool, pool + row.size()), 0};
  for_each_entry([](Taps row, Tap tap) { row.back() = tap; });
}

// The functions below take a block of a strided loop, whose operands are the result, the input and the table
// of taps.

/// Whether the rows lie across the resized axis, and are dense.
bool are_dense(const Row* rows, int64_t item_size) {
  return rows[0].stride == item_size && rows[1].stride == item_size && rows[2].stride == 0;
}

Row row_of(const Row& first, int64_t index, int64_t offset = 0) {
  return {first.data + (index * first.step + offset), first.stride};
}

template <class T>
void weighted_sum_block(const Row* rows, int64_t length, int64_t count, double outside) {
  const Row y = rows[0], x = rows[1], table = rows[2];
  if (std::is_same_v<T, float> && length > 2 && are_dense(rows, sizeof(T))) {
    return kernels::sum_weighted_rows({x.data, &table.at<Taps>(0), y.data, x.step,
                                       table.step / int64_t{sizeof(Taps)}, y.step, count, length,
                                       static_cast<float>(outside)});
  }
  for (int64_t r = 0; r < count; ++r) {
    for (int64_t i = 0; i < length; ++i) {
      const Taps taps = row_of(table, r).at<Taps>(i);
      T sum = taps.empty() ? static_cast<T>(outside) : 0;
      for (const Tap& tap : taps) sum += static_cast<T>(tap.weight) * row_of(x, r, tap.offset).at<T>(i);
      row_of(y, r).at<T>(i) = sum;
    }
  }
}

/// The case where every output has one tap of weight one, and so is a copy.
template <class T>
void pick_block(const Row* rows, int64_t length, int64_t count, double /*outside*/) {
  const Row y = rows[0], x = rows[1], table = rows[2];
  const int64_t run = are_dense(rows, sizeof(T)) ? length : 1;
  for (int64_t r = 0; r < count; ++r) {
    for (int64_t i = 0; i < length; i += run) {
      const T* from = &row_of(x, r, row_of(table, r).at<Taps>(i)[0].offset).template at<T>(i);
      T* to = &row_of(y, r).at<T>(i);
      run == 1 ? std::memcpy(to, from, sizeof(T))
               : std::memcpy(to, from, static_cast<size_t>(run) * sizeof(T));
    }
  }
}

int64_t resample_scratch(const Call& call) {
  const AxisMap map(call);
  const Dim rows = call.out[0].extent(call.attrs.as<ResampleAttrs>().axis);
  return (rows * sizeof(Taps) + Dim(map.outputs()) * map.max_taps() * sizeof(Tap)).value();
}

void resample_kernel(const Call& call) {
  const auto& attrs = call.attrs.as<ResampleAttrs>();
  const Tensor& x = call.in[0];
  const Tensor& y = call.out[0];
  const int64_t item = item_size(x.dtype());
  AxisMap map(call);
  map.read_settings(data_or_null<double>(call.in[1]), data_or_null<double>(call.in[2]),
                    data_or_null<double>(call.in[3]));
  require(map.has_fitting_scale(), "resize: scale {} does not take {} elements to {}", map.scale(),
          map.inputs(), map.outputs());
  require(map.has_finite_region(), "resize: the region from {} to {} is not finite", map.start(), map.end());
  const std::span table(reinterpret_cast<Taps*>(call.scratch), static_cast<size_t>(y.size(attrs.axis)));
  tabulate(map, attrs.transposed, x.stride(attrs.axis) * item, table,
           reinterpret_cast<Tap*>(call.scratch + table.size_bytes()));

  std::array<int64_t, kMaxRank> x_strides;
  std::array<int64_t, kMaxRank> table_strides{};
  std::copy(x.strides().begin(), x.strides().end(), x_strides.begin());
  x_strides[attrs.axis] = 0;
  table_strides[attrs.axis] = 1;
  const auto run_block = only_picks(attrs)
                             ? visit_width(x.dtype(), []<class T>() { return &pick_block<T>; })
                             : visit_real(x.dtype(), []<class T>() { return &weighted_sum_block<T>; });
  const size_t rank = y.sizes().size();
  StridedLoop(y.sizes())
      .add(y)
      .add(x.bytes(), item, {x_strides.data(), rank})
      .add(table.data(), sizeof(Taps), {table_strides.data(), rank})
      .run_blocks(grain_for(0.25), [&](const Row* rows, int64_t length, int64_t count) {
        run_block(rows, length, count, attrs.options.extrapolation_value);
      });
}

Ints like_first_input(Operands in, IntList sizes, const Attributes& attrs) {
  return like_inputs({in[0]}, sizes, attrs);
}

constexpr NamedKernel kResampleKernels[] = {
    {"resample", {.run = resample_kernel, .scratch = resample_scratch, .strides = like_first_input}},
};

}  // namespace

KernelTable resample_kernels() { return kResampleKernels; }

}  // namespace ebb
