#include "kernels/integer_result.h"

#include "core/once.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer_result.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/finish-inl.h"
#include "kernels/requantize-inl.h"
#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {

using DI = hn::RebindToSigned<D>;

/// The columns of some sums, as values.
class Scaler {
 public:
  HWY_INLINE Scaler(const IntegerResult& result, Interval columns) : has_addends_(result.addends != nullptr) {
    const auto* const addends = reinterpret_cast<const float*>(result.addends);
    const float* const bias = result.epilogue.bias;
    lanes::for_each(columns.size(), [&](int64_t j, auto at) EBB_LAMBDA {
      const int64_t column = columns.begin + j;
      if (has_addends_) hn::Store(hn::BitCast(DI(), at.load(addends + column)), DI(), addends_ + j);
      if (!result.scales) return;
      hn::Store(result.scales_vary ? at.load(result.scales + column) : lanes::splat(*result.scales), D(),
                scales_ + j);
      hn::Store(bias ? at.load(bias + column) : lanes::splat(-0.0F), D(), biases_ + j);
    });
  }

  HWY_INLINE hn::Vec<DI> integers(const int32_t* row, int64_t j) const {
    const auto sums = hn::LoadU(DI(), row + j);
    return has_addends_ ? sums + hn::Load(DI(), addends_ + j) : sums;
  }
  HWY_INLINE V floats(const int32_t* row, int64_t j) const {
    return hn::ConvertTo(D(), integers(row, j)) * hn::Load(D(), scales_ + j) + hn::Load(D(), biases_ + j);
  }

 private:
  HWY_ALIGN int32_t addends_[kMaxSumColumns];
  HWY_ALIGN float scales_[kMaxSumColumns];
  HWY_ALIGN float biases_[kMaxSumColumns];
  bool has_addends_;
};

/// `p` describes C and its epilogue, whose bias the scaler has added.
void store_floats(const Scaler& scaler, const int32_t* sums, int64_t stride, const PanelProduct& p) {
  const Finish finish(p.epilogue.activation);
  const V low = lanes::splat(finish.low), high = lanes::splat(finish.high);
  const float* other = joins_late(p.epilogue) ? nullptr : p.epilogue.other;
  for (int64_t r = 0; r < p.rows; ++r, sums += stride) {
    float* const c = p.c + r * p.c_stride;
    const float* const addend = other ? other + r * p.epilogue.other_stride : nullptr;
    lanes::for_each(p.columns, [&](int64_t j, auto at) EBB_LAMBDA {
      const V value = addend ? scaler.floats(sums, j) + at.load(addend + j) : scaler.floats(sums, j);
      at.store(math::at_most(math::at_least(value, low), high), c + j);
    });
  }
  if (has_slow_epilogue(p.epilogue)) finish_in_place(p, 0, p.rows, !finish.has_rest());
}

}  // namespace

void store_sums(const int32_t* sums, int64_t stride, Interval rows, Interval columns,
                const IntegerResult& result) {
  const Scaler scaler(result, columns);
  const int64_t height = rows.size(), width = columns.size(), c_stride = result.stride;
  const int64_t corner = rows.begin * c_stride + columns.begin;
  const auto store_floats_at = [&](float* c, int64_t step) HWY_ATTR {
    const Epilogue epilogue = result.epilogue.from(rows.begin, columns.begin);
    store_floats(scaler, sums, stride,
                 {.rows = height, .columns = width, .c = c, .c_stride = step, .epilogue = epilogue});
  };
  if (!result.requantization) {
    float* const c = static_cast<float*>(result.data) + corner;
    if (result.scales) return store_floats_at(c, c_stride);
    for (int64_t r = 0; r < height; ++r) {
      lanes::for_each(width, [&](int64_t j, auto at) EBB_LAMBDA {
        at.store(hn::BitCast(D(), scaler.integers(sums + r * stride, j)), c + r * c_stride + j);
      });
    }
    return;
  }

  const Requantizer requantizer(*result.requantization);
  uint8_t* const bytes = static_cast<uint8_t*>(result.data) + corner;
  if (result.epilogue.activation.kind == Activation::kNone && !result.epilogue.other) {
    for (int64_t r = 0; r < height; ++r) {
      requantizer.store(
          width, [&](int64_t j, auto) EBB_LAMBDA { return scaler.floats(sums + r * stride, j); },
          bytes + r * c_stride);
    }
    return;
  }
  HWY_ALIGN float staged[kMaxSums];
  store_floats_at(staged, stride);
  for (int64_t r = 0; r < height; ++r) {
    requantizer.store(
        width, [&](int64_t j, auto at) EBB_LAMBDA { return at.load(staged + r * stride + j); },
        bytes + r * c_stride);
  }
}

}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ebb::kernels {

void store_sums(const int32_t* sums, int64_t stride, Interval rows, Interval columns,
                const IntegerResult& result) {
  const auto kernel = once([] { return EBB_DISPATCH(store_sums); });
  kernel(sums, stride, rows, columns, result);
}

}  // namespace ebb::kernels
#endif
