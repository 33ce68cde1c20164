// The emulator must notice the faults that it is there for, so the kernels here have some.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "cuda/common/launch.h"
#include "cuda/common/strided.h"

namespace ebb::cuda {

cudaStream_t stream() {
  static cudaStream_t only = nullptr;
  if (!only) cudaStreamCreateWithFlags(&only, cudaStreamNonBlocking);
  return only;
}

void check(cudaError_t status, std::string_view what) { ASSERT_EQ(status, cudaSuccess) << what; }

namespace {

/// What a block leaves in kBlock floats, whose address `kernel` is given.
template <class Kernel>
std::vector<float> results_of(Kernel kernel) {
  cudaMemPoolProps settings{.allocType = cudaMemAllocationTypePinned,
                            .location = {cudaMemLocationTypeDevice}};
  cudaMemPool_t pool = nullptr;
  cudaMemPoolCreate(&pool, &settings);
  std::vector<float> results(kBlock);
  void* data = nullptr;
  cudaMallocFromPoolAsync(&data, kBlock * sizeof(float), pool, stream());
  launch_blocks(1, kBlock * sizeof(float),
                [=](int64_t) { kernel(static_cast<float*>(data), thread_in_block()); });
  cudaMemcpyAsync(results.data(), data, kBlock * sizeof(float), cudaMemcpyDeviceToHost, stream());
  cudaFreeAsync(data, stream());
  cudaStreamSynchronize(stream());
  return results;
}

std::vector<float> reversed_through_shared_memory(bool waits) {
  return results_of([=](float* out, int thread) {
    shared_memory<float>()[thread] = static_cast<float>(kBlock - 1 - thread);
    if (waits) __syncthreads();
    out[thread] = shared_memory<float>()[kBlock - 1 - thread];
  });
}

TEST(Emulator, AMissingBarrierChangesTheResult) {
  std::vector<float> expected(kBlock);
  std::iota(expected.begin(), expected.end(), 0.0F);
  EXPECT_EQ(reversed_through_shared_memory(true), expected);
  EXPECT_NE(reversed_through_shared_memory(false), expected);
}

TEST(Emulator, MemoryThatNoKernelWroteIsNaN) {
  EXPECT_TRUE(std::isnan(results_of([](float*, int) {})[0]));
}

TEST(EmulatorDeathTest, DivergenceAtABarrierOrAShuffle) {
  const auto skips_barrier = [](float*, int thread) {
    if (thread > 0) __syncthreads();
  };
  const auto skips_shuffle = [](float* out, int thread) {
    if (thread % 2 == 0) out[thread] = __shfl_xor_sync(kWholeWarp, 1.0F, 2);
  };
  EXPECT_DEATH(results_of(skips_barrier), "same barrier");
  EXPECT_DEATH(results_of(skips_shuffle), "same shuffle");
}

TEST(EmulatorDeathTest, WritesOutOfBounds) {
  EXPECT_DEATH(results_of([](float* out, int thread) { out[thread + 1] = 0; }), "outside an allocation");
  EXPECT_DEATH(results_of([](float*, int thread) { shared_memory<float>()[thread + 1] = 0; }),
               "beyond its shared");
}

TEST(EmulatorDeathTest, AMisalignedVector) {
  EXPECT_DEATH(results_of([](float* out, int) { *reinterpret_cast<Quad*>(out + 1) = {}; }), "misaligned");
}

TEST(EmulatorDeathTest, TheHostTouchesTheDevicesMemory) {
  void* data = nullptr;
  cudaMalloc(&data, sizeof(int));
  cudaStreamSynchronize(stream());
  EXPECT_DEATH(*static_cast<volatile int*>(data) = 1, "");
}

// No emulated tensor can be large enough to show this.
TEST(Strided, LocatesElementsBeyond32Bits) {
  std::mt19937_64 generator;
  const auto any_size = [&] { return static_cast<int64_t>(generator() >> (1 + generator() % 63)); };
  for (int i = 0; i < 100'000; ++i) {
    const int64_t index = any_size(), size = std::max<int64_t>(any_size(), 1);
    const Strided<2> loop{.rank = 2, .sizes = {Divider(size)}, .strides = {{{1, 0}}, {{0, -1}}}};
    ASSERT_EQ(loop.locate(index)[0], index % size);
    ASSERT_EQ(loop.locate(index)[1], -(index / size));
  }
}

}  // namespace
}  // namespace ebb::cuda
