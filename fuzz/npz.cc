#include "ebb/numpy.h"

#include "ebb/error.h"
#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    for (const auto& [name, x] : ebb::load_npz(ebb::fuzz::as_file(data, size))) ebb::fuzz::check_elements(x);
  } catch (const ebb::Error&) {
  }
  return 0;
}
