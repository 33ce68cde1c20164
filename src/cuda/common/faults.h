#pragma once

#include "cuda/fault.h"

namespace ebb::cuda {

/// Where a kernel reports bad input, and in whose name.
struct Faults {
  Fault* record = nullptr;
  const char* op = nullptr;
};

}  // namespace ebb::cuda
