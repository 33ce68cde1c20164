#include "ebb/safetensors.h"

#include "ebb/error.h"
#include "harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    ebb::Metadata metadata;
    for (const auto& [name, x] : ebb::load_safetensors(ebb::fuzz::as_file(data, size), &metadata)) {
      ebb::fuzz::check_elements(x);
    }
  } catch (const ebb::Error&) {
  }
  return 0;
}
