#pragma once

#include <cstdio>
#include <cstdlib>

namespace ebb::emulator {

/// Ends the process if a documented rule of CUDA or its libraries is broken. An error code would not do: the
/// back end takes some of those as a reason to try another way, and the test would pass.
inline void expect(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "emulated GPU: %s\n", rule);
  std::abort();
}

}  // namespace ebb::emulator
