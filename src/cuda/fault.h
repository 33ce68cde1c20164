#pragma once

#include <cstdint>

namespace ebb::cuda {

/// Bad input that only a kernel can see, such as an index out of range. The first thread to find some fills
/// this in. Every kernel then goes on without touching memory that is not its own, so the device stays
/// usable, and the host throws when it next waits for results.
struct Fault {
  enum Kind : int32_t { kNone, kIndex, kDivisionByZero, kOffsets, kProbabilities, kResize };

  int32_t kind = kNone;
  const char* op = nullptr;  ///< The operator's name, at an address of the host.
  int64_t value = 0;
  int64_t limit = 0;
};

/// Throws the Error that describes it.
[[noreturn]] void throw_fault(const Fault& fault);

}  // namespace ebb::cuda
