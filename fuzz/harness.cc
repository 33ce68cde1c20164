#include "harness.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "ebb/system.h"

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  setenv("EBB_ISA", "baseline", 1);
  ebb::set_num_threads(1);
  return 0;
}

// Ebb turns a failed allocation of a tensor into an Error, so the sanitizer has to let it fail.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1"; }
extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }

namespace ebb::fuzz {

const std::string& as_file(const uint8_t* data, size_t size) {
  static const int file = memfd_create("input", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(file);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  return path;
}

void check_elements(const Tensor& x) {
  if (x.numel() > 0 && __asan_region_is_poisoned(const_cast<std::byte*>(x.bytes()), x.nbytes())) std::abort();
}

}  // namespace ebb::fuzz
