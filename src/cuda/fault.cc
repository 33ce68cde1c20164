#include "cuda/fault.h"

#include "core/check.h"

namespace ebb::cuda {

void throw_fault(const Fault& fault) {
  const std::string_view op = fault.op ? fault.op : "a kernel";
  switch (fault.kind) {
    case Fault::kIndex:
      fail("{}: index {} is out of range for an axis of size {}", op, fault.value, fault.limit);
    case Fault::kDivisionByZero: fail("{}: integer division by zero", op);
    case Fault::kOffsets:
      fail("{}: the offsets or lengths do not divide a list of {} entries, at position {}", op, fault.limit,
           fault.value);
    case Fault::kProbabilities:
      fail("{}: row {} needs finite weights that are not negative, of which at least {} are positive", op,
           fault.value, fault.limit);
    case Fault::kResize:
      fail("resize: the scale does not take {} elements to {}, or the region is not finite", fault.value,
           fault.limit);
    default: fail("{} reported an unknown fault, {}", op, fault.kind);
  }
}

}  // namespace ebb::cuda
