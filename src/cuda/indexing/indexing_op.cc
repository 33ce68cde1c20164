#include "cuda/common/operands.h"
#include "cuda/indexing/indexing.h"
#include "cuda/movement/copy.h"
#include "cuda/reduction/reduction.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/segments.h"
#include "ops/indexing/sorting.h"

namespace ebb::cuda {
namespace {

Index index_into(const Call& call, const Tensor& index, int64_t size, bool wraps = true) {
  return {array_of(index), size, wraps, faults_of(call)};
}

Ints without_axis(Ints strides, int64_t axis) {
  strides[axis] = 0;
  return strides;
}

/// The strides are for the axes of the output.
void gather_by(const Call& call, int64_t axis, IntList x_strides, IntList index_strides, bool wraps) {
  const Tensor &x = call.in[0], &index = call.in[1], &out = call.out[0];
  const int64_t item = item_size(x.dtype());
  Gather gather{out.bytes(), x.bytes(), index_into(call, index, x.size(axis), wraps),
                Loop(out.sizes())
                    .add(out)
                    .add(x_strides, item)
                    .add(index_strides, item_size(index.dtype()))
                    .finish<3>(),
                x.size(axis) > 1 ? x.stride(axis) * item : 0};
  gather.bytes = widen_moves(gather.loop, item, bits_of(gather.out) | bits_of(gather.x) | gather.step);
  run(gather);
}

void gather_kernel(const Call& call) {
  const int64_t axis = axis_of(call.attrs);
  gather_by(call, axis, without_axis(call.in[0].strides(), axis), call.in[1].strides(), /*wraps=*/true);
}

/// The axes of the index take the place of one axis of x.
void select_along(const Call& call, int64_t axis, bool wraps) {
  const Tensor &x = call.in[0], &index = call.in[1];
  Ints x_strides(call.out[0].sizes().size(), 0), index_strides = x_strides;
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i != axis) x_strides[i < axis ? i : i + index.rank() - 1] = x.stride(i);
  }
  std::ranges::copy(index.strides(), index_strides.begin() + axis);
  gather_by(call, axis, x_strides, index_strides, wraps);
}

void select_kernel(const Call& call) { select_along(call, axis_of(call.attrs), /*wraps=*/true); }

void embedding_kernel(const Call& call) {
  require(call.in[0].dtype() != DType::kUInt8, "embedding: the cuda back end has no kernel for 8-bit tables");
  select_along(call, 0, /*wraps=*/false);
}

void wrap_index_kernel(const Call& call) {
  const auto& [shape, axis] = call.attrs.as<WrapIndexAttrs>();
  run(IndexCheck{address_of<int64_t>(call.out[0]), index_into(call, call.in[0], shape[axis].value()),
                 call.in[0].numel()});
}

/// Dense strides with `axis` innermost.
Ints strides_along(IntList sizes, int64_t axis) {
  Ints order = axis_range(0, std::ssize(sizes));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return strides_in_order(sizes, order);
}

class Sorter {
 protected:
  Sorter(const Tensor& x, Scratch& scratch)
      : buffers_{scratch.take<SortEntry>(x.numel()), scratch.take<SortEntry>(x.numel())} {}

  /// Sorts x along an axis, into entries that lie at `strides_along` it.
  const SortEntry* sorted(Sort sort, const Tensor& x, int64_t axis) const {
    sort.loop = Loop(x.sizes()).add(strides_along(x.sizes(), axis), sizeof(SortEntry)).add(x).finish<2>();
    sort.length = x.size(axis);
    std::ranges::copy(buffers_, sort.buffers);
    return run(sort);
  }

 private:
  SortEntry* buffers_[2];
};

struct ArgSorter : Sorter {
  ArgSorter(const Call& call, Scratch& scratch) : Sorter(call.in[0], scratch) {}

  void run(const Call& call) const {
    const Tensor &x = call.in[0], &out = call.out[0];
    const SortEntry* entries = sorted(
        {.values = array_of(x), .descending = call.attrs.as<ArgSortAttrs>().descending}, x, x.rank() - 1);
    cuda::run(
        SortedPositions{address_of<int64_t>(out), entries, x.numel() / x.size(-1), x.size(-1), out.size(-1)});
  }
};

/// With `kWholeSlices` it is kIndexUpdate, which is a scatter whose index repeats along the other axes.
template <bool kWholeSlices>
struct Updater : Sorter {
  Updater(const Call& call, Scratch& scratch) : Sorter(call.in[1], scratch) {}

  void run(const Call& call) const {
    const Tensor &index = call.in[1], &source = call.in[2], &out = call.out[0];
    const int64_t axis = call.attrs.as<ScatterAttrs>().axis;
    copy_unless_same(call.in[0], out);
    if (source.numel() == 0) return;
    if (!kWholeSlices) return scatter(call, axis, index, source, out);
    const auto around_axis = [&](const Tensor& x, int64_t length) {
      return make_view(x, {product(out.sizes(), 0, axis), length, product(out.sizes(), axis + 1, out.rank())},
                       {});
    };
    scatter(call, 1, make_view(index, {1, index.numel(), 1}, {}), around_axis(source, index.numel()),
            around_axis(out, out.size(axis)));
  }

  void scatter(const Call& call, int64_t axis, const Tensor& index, const Tensor& source,
               const Tensor& out) const {
    const SortEntry* entries = sorted({.index = index_into(call, index, out.size(axis))}, index, axis);
    Ints of_entries = strides_along(index.sizes(), axis);
    for (int64_t i = 0; i < index.rank(); ++i) of_entries[i] *= index.size(i) > 1;
    const int64_t item = item_size(out.dtype());
    Loop loop(source.sizes());
    loop.add(source).add(without_axis(out.strides(), axis), item).add(of_entries, sizeof(SortEntry));
    cuda::run(Scatter{call.attrs.as<ScatterAttrs>().combine, array_of(out), source.bytes(), entries,
                      loop.finish<3>(), Divider(index.size(axis)), out.stride(axis) * item,
                      source.stride(axis) * item});
  }
};

void search_kernel(const Call& call) {
  const Tensor &sorted = call.in[0], &values = call.in[1];
  run(Search{address_of<int64_t>(call.out[0]), array_of(sorted), array_of(values), values.numel(),
             sorted.rank() == 1 ? values.numel() : values.size(-1), sorted.size(-1),
             call.attrs.as<SearchAttrs>().right});
}

class NonzeroFinder {
 public:
  NonzeroFinder(const Call& call, Scratch& scratch) : sums_(scratch.take<int64_t>(call.in[0].numel())) {}

  void run(const Call& call) const {
    const Tensor &mask = call.in[0], &out = call.out[0];
    require(mask.rank() <= kMaxAxes, "nonzero: {} has more than the {} axes that cuda takes", mask.shape(),
            kMaxAxes);
    Nonzero nonzero{address_of<int64_t>(out), out.size(0), sums_, mask.numel(),
                    static_cast<int>(mask.rank())};
    for (int64_t axis = 0; axis < mask.rank(); ++axis) nonzero.sizes[axis] = Divider(mask.size(axis));
    running_sums(array_of(mask), mask.numel(), sums_);
    cuda::run(nonzero);
  }

 private:
  int64_t* sums_;
};

void bounds_kernel(const Call& call) {
  const auto& attrs = call.attrs.as<BoundsAttrs>();
  const Tensor &given = call.in[0], &bounds = call.out[0];
  const int64_t total = attrs.total.value();
  if (attrs.form == BoundsAttrs::kLengths) {
    fill_with_zeros(part_of(bounds, 0, 0, 1));
    running_sums(array_of(given), given.numel(), address_of<int64_t>(bounds) + 1);
  } else {
    copy_on_device(given, part_of(bounds, 0, 0, given.numel()));
    if (attrs.form == BoundsAttrs::kOffsets)
      fill_on_device(Tensor::of<int64_t>({total}), part_of(bounds, 0, given.numel(), 1));
  }
  run(BoundsCheck{address_of<int64_t>(bounds), bounds.numel(), total, faults_of(call)});
}

void segment_ids_kernel(const Call& call) {
  run(SegmentIds{address_of<int64_t>(call.out[0]), call.out[0].numel(), address_of<int64_t>(call.in[0]),
                 call.in[0].numel() - 1});
}

constexpr NamedKernel kIndexingKernels[] = {
    {"index_select", {.run = select_kernel}},
    {"gather", {.run = gather_kernel}},
    {"embedding", {.run = embedding_kernel}},
    {"wrap_index", {.run = wrap_index_kernel, .row_major = positions(0)}},
    {"index_update", with_scratch<Updater<true>>({.row_major = positions(1, 2), .overwrites = positions(0)})},
    {"scatter", with_scratch<Updater<false>>({.overwrites = positions(0)})},
    {"argsort", with_scratch<ArgSorter>()},
    {"searchsorted", {.run = search_kernel, .row_major = kAllPositions}},
    {"nonzero", with_scratch<NonzeroFinder>({.row_major = positions(0)})},
    {"segment_bounds", {.run = bounds_kernel, .row_major = positions(0)}},
    {"segment_ids", {.run = segment_ids_kernel, .row_major = positions(0)}},
};

}  // namespace

KernelTable indexing_kernels() { return kIndexingKernels; }

}  // namespace ebb::cuda
