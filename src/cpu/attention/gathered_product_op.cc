#include "cpu/attention/gathered_product_op.h"

#include "core/threads/parallel.h"
#include "cpu/attention/attention_op.h"
#include "cpu/costs.h"
#include "cpu/denormals.h"
#include "cpu/indexing/indices.h"
#include "cpu/products/unpacked.h"
#include "cpu/scratch_layout.h"
#include "ops/rules.h"

// Neighbouring queries pick neighbouring rows of the table. So a block of them is multiplied by just the
// stretch of rows that it picks from, and the results are gathered while they are in the cache.
namespace ebb {
namespace {

constexpr int64_t kQueriesInBlock = 48;

/// The rows of the table that a block of queries picks.
class Picks {
 public:
  Picks(const Call& call, int32_t* rows)
      : index_(call.in[2]),
        keys_(call.out[0].size(-1)),
        table_rows_(call.in[1].size(-2)),
        is_skewed_(call.attrs.as<GatheredProductAttrs>().is_skewed),
        rows_(rows) {}

  void read(int64_t batch, int64_t head, int64_t first, int64_t queries) {
    index_.dtype() == DType::kInt64 ? read(heads_of<const int64_t>(index_), batch, head, first, queries)
                                    : read(heads_of<const int32_t>(index_), batch, head, first, queries);
  }

  /// The stretch that holds them all.
  int64_t lowest() const { return lowest_; }
  int64_t width() const { return highest_ + 1 - lowest_; }

  /// From a query's products with the stretch.
  void gather(int64_t query, const float* products, float* result) const {
    const int32_t* const rows = rows_ + query * keys_;
    if (is_skewed_) {
      std::copy_n(products + (rows[0] - lowest_), keys_, result);
    } else {
      std::transform(rows, rows + keys_, result,
                     [products, lowest = lowest_](int64_t row) { return products[row - lowest]; });
    }
  }

 private:
  template <class Index>
  void read(kernels::Heads<const Index> index, int64_t batch, int64_t head, int64_t first, int64_t queries) {
    const std::pair<const void*, int64_t> source{index.row(batch, head, first), first};
    if (std::exchange(source_, source) == source) return;
    const int64_t keys = keys_, table_rows = table_rows_;
    // A skewed row is a run, which its ends describe.
    const int64_t step = is_skewed_ ? std::max<int64_t>(keys - 1, 1) : 1;
    int64_t lowest = table_rows, highest = 0;
    for (int64_t i = 0; i < queries; ++i) {
      const Index* const picks = index.row(batch, head, first + i);
      const int64_t back = is_skewed_ ? first + i : 0;
      for (int64_t j = 0; j < keys; j += step) {
        const int64_t pick = picks[j * index.column_stride],
                      row = (pick < 0 ? pick + table_rows : pick) - back;
        rows_[i * keys + j] = static_cast<int32_t>(row);
        lowest = std::min(lowest, row);
        highest = std::max(highest, row);
      }
    }
    lowest_ = lowest;
    highest_ = highest;
  }

  const Tensor& index_;
  int64_t keys_, table_rows_;
  bool is_skewed_;
  int32_t* rows_;
  std::pair<const void*, int64_t> source_;
  int64_t lowest_ = 0, highest_ = 0;
};

struct GatheringScratch {
  explicit GatheringScratch(const Call& call)
      : queries(std::min(kQueriesInBlock, call.out[0].size(-2))),
        picks(layout.add<int32_t>(queries * call.out[0].size(-1))),
        products(layout.add<float>(queries * call.in[1].size(-2))),
        panel(layout.add<float>(call.in[0].size(-1) * kernels::panel_width())) {}

  kernels::ScratchLayout layout;
  int64_t queries, picks, products, panel;
};

void gathered_product_kernel(const Call& call) {
  check_index("gather", call.in[2], call.in[1].sizes(), call.in[1].rank() - 2);
  const Tensor& out = call.out[0];
  const auto queries = heads_of<const float>(call.in[0]), table = heads_of<const float>(call.in[1]);
  const auto results = heads_of<float>(out);
  const int64_t length = out.size(-2), depth = call.in[0].size(-1), heads = out.rank() > 2 ? out.size(-3) : 1;
  const int64_t matrices = out.numel() / (length * out.size(-1));
  const GatheringScratch scratch(call);
  const auto macs = static_cast<double>(scratch.queries * out.size(-1) * depth);

  // A block's heads come one after another, since they mostly share their indices.
  const auto work = [&](int64_t begin, int64_t end, int worker) {
    Picks picks(call, scratch.layout.find<int32_t>(call.scratch, worker, scratch.picks));
    float* const products = scratch.layout.find<float>(call.scratch, worker, scratch.products);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t batch = task % matrices / heads, head = task % heads;
      const int64_t first = task / matrices * kQueriesInBlock,
                    rows = std::min(kQueriesInBlock, length - first);
      picks.read(batch, head, first, rows);
      kernels::multiply_unpacked(
          {.rows = rows,
           .columns = picks.width(),
           .depth = depth,
           .a = {queries.row(batch, head, first), queries.row_stride, queries.column_stride},
           .c = products,
           .c_stride = picks.width()},
          {table.row(batch, head, picks.lowest()), table.column_stride, table.row_stride},
          scratch.layout.find<float>(call.scratch, worker, scratch.panel));
      for (int64_t i = 0; i < rows; ++i)
        picks.gather(i, products + i * picks.width(), results.row(batch, head, first + i));
    }
  };
  parallel_for(matrices * ceil_div(length, kQueriesInBlock),
               grain_for(macs / costs::kProductMacsPerNanosecond), work);
}

Types gathered_product_shape(Operands in, const Attributes&) {
  const Tensor &queries = in[0], &table = in[1], &index = in[2];
  const Shape shape = queries.shape().with(queries.rank() - 1, index.extent(-1));
  const auto fits = [&](const Tensor& x, int64_t own_axes) {
    for (int64_t axis = -x.rank(); axis < -own_axes; ++axis) {
      if (!may_equal(x.extent(axis), 1) && !may_equal(x.extent(axis), queries.extent(axis))) return false;
    }
    return true;
  };
  require(may_equal(queries.extent(-1), table.extent(-1)) && fits(table, 2) && fits(index, 1),
          "gathered_product: queries of {}, a table of {} and an index of {} do not fit", queries.shape(),
          table.shape(), index.shape());
  require(lowest(table.extent(-2)) <= INT32_MAX, "gathered_product: a table of {} has too many rows",
          table.shape());
  return Type{queries.dtype(), shape};
}

}  // namespace

constexpr Operator kGatheredProduct{
    .name = "gathered_product",
    .dtypes = dtypes_between(DType::kFloat32, DType::kFloat32),
    .shape = gathered_product_shape,
    .cost =
        [](const Usage& usage) {
          Cost cost = traffic(usage);
          cost.macs = usage.out[0].shape().numel() * usage.in[0].extent(-1);
          cost.flops = 2 * cost.macs;
          return cost;
        },
    .kernel = {.run = flushing<gathered_product_kernel>, .scratch = [](const Call& call) {
                 return thread_count() * GatheringScratch(call).layout.bytes();
               }}};

}  // namespace ebb
