#include "ebb/numpy.h"

#include "ebb/error.h"
#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    ebb::fuzz::check_elements(ebb::load_npy(ebb::fuzz::as_file(data, size)));
  } catch (const ebb::Error&) {
  }
  return 0;
}
