#pragma once

#include "ebb/ops/indexing.h"
#include "ops/operator.h"

namespace ebb {

/// How a written value combines with the one that is there.
enum class Combine : uint8_t { kReplace, kSum, kProduct, kMax, kMin };

struct ScatterAttrs {
  int64_t axis;
  Combine combine;

  bool operator==(const ScatterAttrs&) const = default;
};

/// AxisAttrs. Inputs: x and an index of any rank. ONNX's Gather.
extern const Operator kIndexSelect;
/// AxisAttrs. Inputs: x and an index of the same rank. ONNX's GatherElements.
extern const Operator kGather;
/// ScatterAttrs. Inputs: x, an index, and a source of the shape that kIndexSelect, or kGather, would give.
/// Values are combined in the order of the index.
extern const Operator kIndexUpdate;
extern const Operator kScatter;

OperatorList indexing_operators();

}  // namespace ebb
