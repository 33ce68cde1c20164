#include "cuda/common/launch.h"

namespace ebb::cuda {

int64_t most_blocks() {
  // Several times what a multiprocessor holds at once, so that those which finish early find more.
  constexpr int64_t kPerMultiprocessor = 32;
  thread_local int multiprocessors = 0;
  if (multiprocessors == 0) {
    int device = 0;
    check(cudaGetDevice(&device), "finding the device");
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
          "counting multiprocessors");
  }
  return multiprocessors * kPerMultiprocessor;
}

}  // namespace ebb::cuda
