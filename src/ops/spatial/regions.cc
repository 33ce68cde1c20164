#include "ops/spatial/regions.h"

#include "core/meter.h"
#include "ebb/ops/movement.h"
#include "ops/movement/copy.h"
#include "ops/rules.h"
#include "platform/cancellation.h"

namespace ebb {
namespace {

Types regions_shape(Operands in, const Attributes& attrs) {
  const auto& region = attrs.as<RegionAttrs>();
  require(in[0].rank() == 4 && in[1].rank() == 2 && may_equal(in[1].extent(1), 4) &&
              may_equal(in[2].shape(), {in[1].extent(0)}),
          "pool_regions: expected images of 4 axes, boxes [n,4] and indices [n]; found {}, {} and {}",
          in[0].shape(), in[1].shape(), in[2].shape());
  require(in[0].extent(2) != 0 && in[0].extent(3) != 0, "pool_regions: the images {} are empty",
          in[0].shape());
  require(region.height > 0 && region.width > 0 && region.samples >= 0,
          "pool_regions: cannot take {} by {} bins of {} samples", region.height, region.width,
          region.samples);
  return Type{in[0].dtype(), {in[1].extent(0), in[0].extent(1), region.height, region.width}};
}

struct SuppressionAttrs {
  bool centred;
  Dim kept;  ///< Defined by this node, and so not among the sizes that the runtime binds.
};

struct Box {
  float low[2];
  float high[2];

  static Box read(const float* numbers, bool centred) {
    const auto [a, b, c, d] = std::tuple(numbers[0], numbers[1], numbers[2], numbers[3]);
    if (centred) return {{a - c / 2, b - d / 2}, {a + c / 2, b + d / 2}};
    return {{std::min(a, c), std::min(b, d)}, {std::max(a, c), std::max(b, d)}};
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// Intersection over union.
  float overlap(const Box& other) const {
    float shared = 1;
    for (const int i : {0, 1})
      shared *= std::max(std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]), 0.0F);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

Types suppression_shape(Operands in, const Attributes& attrs) {
  require(in[0].rank() == 3 && in[1].rank() == 3 &&
              may_equal(in[0].shape(), {in[1].extent(0), in[1].extent(2), 4}),
          "suppress_overlaps: expected boxes [batch,n,4] and scores [batch,classes,n], found {} and {}",
          in[0].shape(), in[1].shape());
  require(is_floating(in[0].dtype()) && is_floating(in[1].dtype()),
          "suppress_overlaps: expected floating boxes and scores, found {} and {}", in[0].dtype(),
          in[1].dtype());
  return Type{DType::kInt64, {attrs.as<SuppressionAttrs>().kept, 3}};
}

/// The boxes that score above a threshold, best first. Of equal ones the earlier wins. Few of them are
/// usually looked at, so they are sorted only as they are asked for.
class Ranking {
 public:
  struct Entry {
    float score;
    int64_t box;
  };

  void start(const float* scores, int64_t count, float least) {
    entries_.resize(count);
    size_ = sorted_ = 0;
    for (int64_t box = 0; box < count; ++box) {
      entries_[size_] = {scores[box], box};
      size_ += scores[box] > least;
    }
  }

  int64_t size() const { return size_; }

  /// `place` goes up by one from call to call.
  int64_t box_at(int64_t place) {
    if (place == sorted_) {
      sorted_ = std::min(8 * sorted_ + 128, size_);
      std::partial_sort(entries_.begin() + place, entries_.begin() + sorted_, entries_.begin() + size_,
                        [](const Entry& a, const Entry& b) {
                          return a.score > b.score || (a.score == b.score && a.box < b.box);
                        });
    }
    return entries_[place].box;
  }

 private:
  std::vector<Entry> entries_;
  int64_t size_ = 0, sorted_ = 0;
};

Tensors suppress(Operands in, const Attributes& attrs) {
  suppression_shape(in, attrs);
  const bool centred = attrs.as<SuppressionAttrs>().centred;
  // Counts one class's ranking and kept boxes. A vector that grows can take three times its size.
  constexpr int64_t kGrowth = 3;
  Charge working(int64_t{sizeof(Ranking::Entry) + kGrowth * sizeof(Box)} * in[1].size(2));
  const auto dense_floats = [](const Tensor& x) {
    if (x.dtype() == DType::kFloat32 && x.is_contiguous()) return x;
    Tensor copy = Tensor::allocate(DType::kFloat32, x.sizes());
    copy_elements(x, copy);
    return copy;
  };
  const Tensor boxes = dense_floats(in[0]);
  const Tensor scores = dense_floats(in[1]);
  const auto most = in[2].item<int64_t>();
  const auto most_overlap = in[3].item<float>();
  const auto least_score = in[4].item<float>();
  require(most_overlap >= 0 && most_overlap <= 1, "suppress_overlaps: the overlap is {}; expected 0 to 1",
          most_overlap);
  const int64_t classes = in[1].size(1);
  const int64_t count = in[1].size(2);

  std::vector<int64_t> rows;
  Ranking ranking;
  for (int64_t list = 0; list * count < scores.numel(); ++list) {
    const int64_t sample = list / classes;
    std::vector<Box> kept;
    ranking.start(scores.data<float>() + list * count, count, least_score);
    for (int64_t place = 0; place < ranking.size() && std::ssize(kept) < most; ++place) {
      const int64_t index = ranking.box_at(place);
      if (kept.size() > 1024) check_cancelled();  // Each box is compared with them all.
      const Box box = Box::read(boxes.data<float>() + 4 * (sample * count + index), centred);
      if (std::any_of(kept.begin(), kept.end(),
                      [&](const Box& better) { return box.overlap(better) > most_overlap; }))
        continue;
      kept.push_back(box);
      working.add(kGrowth * 3 * int64_t{sizeof(int64_t)});
      rows.insert(rows.end(), {sample, list % classes, index});
    }
  }
  return {Tensor::of(rows, {std::ssize(rows) / 3, 3})};
}

Cost suppression_cost(const Usage& usage) {
  return {.bytes_read = bytes_of(usage.in[0]) + bytes_of(usage.in[1]),
          .bytes_written = 3 * item_size(DType::kInt64) * usage.in[1].shape().numel(),
          .is_bound = true};
}

/// The cost assumes the usual four samples in a bin, of four pixels each.
constexpr Operator kPoolRegions{.name = "pool_regions",
                                .dtypes = kFloating,
                                .shape = regions_shape,
                                .cost = per_output<32>,
                                .widens_halves = true};

constexpr Operator kSuppressOverlaps{.name = "suppress_overlaps",
                                     .dtypes = kFloating,
                                     .shape = suppression_shape,
                                     .cost = suppression_cost,
                                     .dynamic = suppress};

}  // namespace

Tensor pool_regions(const Tensor& x, const Tensor& boxes, const Tensor& images, const RegionAttrs& attrs) {
  return apply(kPoolRegions, {x, to(boxes, x.dtype()), to(images, DType::kInt64)}, attrs);
}

Tensor suppress_overlaps(const Tensor& boxes, const Tensor& scores, const Tensor& most_per_class,
                         const Tensor& most_overlap, const Tensor& least_score, bool centred,
                         const Dim& kept) {
  return apply(kSuppressOverlaps, {boxes, scores, most_per_class, most_overlap, least_score},
               SuppressionAttrs{centred, kept});
}

}  // namespace ebb
