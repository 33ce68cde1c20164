#include "cpu/adapters/strip_product.h"

#include "core/threads/parallel.h"
#include "cpu/costs.h"

namespace ebb {

StripProduct::StripProduct(const Call& call, int64_t strip, int64_t tile)
    : call_(call),
      depth_(call.in[0].size(-1)),
      columns_(call.out[0].size(-1)),
      rows_(call.out[0].numel() / columns_),
      strip_(strip),
      tile_(tile),
      decoded_(layout_.add<float>(strip * tile)),
      panels_(layout_.add<float>(strip * kChain)) {}

int64_t StripProduct::scratch_bytes() const { return layout_.bytes() * thread_count(); }

void StripProduct::run(const Tensor& addend, Decode decode) const {
  const int64_t strips = ceil_div(columns_, strip_);
  const int64_t share = round_up(ceil_div(rows_, shares_of_rows(strips)), kernels::kTileRows);
  const double macs = static_cast<double>(share * strip_) * static_cast<double>(depth_);
  parallel_for(strips * ceil_div(rows_, share), grain_for(macs / costs::kProductMacsPerNanosecond),
               [&](int64_t begin, int64_t end, int worker) {
                 for (int64_t task = begin; task < end; ++task) {
                   const int64_t row = task / strips * share, column = task % strips * strip_;
                   compute({row, std::min(rows_, row + share)}, {column, std::min(columns_, column + strip_)},
                           addend, decode, worker);
                 }
               });
}

// Each share of the rows decodes all the weights, so there are only as many as keep the threads busy.
int64_t StripProduct::shares_of_rows(int64_t strips) const {
  constexpr double kBusy = 0.95;
  int64_t shares = 1;
  for (; (shares + 1) * costs::kRowsToRepayFetching <= rows_; ++shares) {
    const int64_t tasks = shares * strips;
    if (static_cast<double>(tasks) >= kBusy * static_cast<double>(round_up(tasks, thread_count()))) break;
  }
  return shares;
}

void StripProduct::compute(kernels::Interval rows, kernels::Interval columns, const Tensor& addend,
                           Decode decode, int worker) const {
  // So many rows of a chain stay in the L1 cache while the panels pass, however far apart they lie.
  constexpr int64_t kRowsAtOnce = 2 * kernels::kTileRows;
  const float* const panels = layout_.find<float>(call_.scratch, worker, panels_);
  const kernels::Matrix left{call_.in[0].data<float>(), depth_};
  const kernels::Epilogue adds{.other = addend ? addend.data<float>() : nullptr, .other_stride = columns_};
  float* const out = call_.out[0].data<float>();
  const int64_t width = kernels::panel_width(), last_stride = kernels::panel_stride(columns.size() % width);
  for (int64_t first = 0; first < depth_; first += kChain) {
    const kernels::Interval steps{first, std::min(depth_, first + kChain)};
    fill_panels(steps, columns, decode, worker);
    kernels::PanelProduct p{.depth = steps.size(), .c_stride = columns_, .accumulate = first > 0};
    for (int64_t row = rows.begin; row < rows.end; row += kRowsAtOnce) {
      p.rows = std::min(kRowsAtOnce, rows.end - row);
      p.a = left.from(row, first);
      for (int64_t j = columns.begin; j < columns.end; j += width) {
        p.columns = std::min(width, columns.end - j);
        p.b = panels + (j - columns.begin) * kChain;
        p.b_stride = p.columns == width ? width : last_stride;
        p.c = out + row * columns_ + j;
        if (first == 0) p.epilogue = adds.from(row, j);
        kernels::multiply_panel(p);
      }
    }
  }
}

void StripProduct::fill_panels(kernels::Interval steps, kernels::Interval columns, Decode decode,
                               int worker) const {
  float* const panels = layout_.find<float>(call_.scratch, worker, panels_);
  const int64_t width = kernels::panel_width();
  for (int64_t step = steps.begin; step < steps.end; step += tile_) {
    const kernels::Interval part{step, std::min(steps.end, step + tile_)};
    const kernels::Matrix tile = decode(part, columns, layout_.find<float>(call_.scratch, worker, decoded_));
    for (int64_t j = 0; j < columns.size(); j += width) {
      const int64_t stride = kernels::panel_stride(columns.size() - j);
      kernels::pack_rows(tile.from(0, j), part.size(), std::min(width, columns.size() - j),
                         panels + j * kChain + (step - steps.begin) * stride, stride);
    }
  }
}

}  // namespace ebb
