#include "cuda/emulator/device.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/arithmetic.h"
#include "cuda/emulator/rules.h"

namespace ebb::emulator {
namespace {

constexpr size_t kAddresses = size_t{64} << 30;
constexpr size_t kMargin = 256;  // Also the alignment that CUDA promises.
constexpr int kPoison = 0xff;

size_t with_margin(size_t bytes) {
  return static_cast<size_t>(round_up(static_cast<int64_t>(bytes), kMargin)) + kMargin;
}

bool is_poisoned(const std::byte* first, const std::byte* last) {
  return std::all_of(first, last, [](std::byte x) { return x == std::byte{kPoison}; });
}

}  // namespace

// Never destroyed: tensors may outlive static destructors.
Device::Access::Access()
    : device_([] {
        static Device* const only = new Device;
        return only;
      }()),
      lock_(device_->mutex_) {}

Device::Device() {
  const char* const asked = std::getenv("EBB_EMULATED_MEMORY");
  capacity_ = asked ? std::strtoull(asked, nullptr, 10) : size_t{4} << 30;
  void* const mapped =
      mmap(nullptr, kAddresses, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  expect(mapped != MAP_FAILED, "the host has no addresses for the device's memory");
  memory_ = static_cast<std::byte*>(mapped);
}

void* Device::allocate(size_t bytes) {
  if (bytes > capacity_ - used_) return nullptr;
  std::byte* data = memory_ + kMargin;
  for (const auto& [start, block] : blocks_) {
    if (data + with_margin(bytes) <= start) break;
    data = start + with_margin(block.bytes);
  }
  expect(data + with_margin(bytes) <= memory_ + kAddresses, "the emulator has run out of addresses");
  blocks_[data] = {bytes};
  used_ += bytes;
  pending_.emplace_back([=] { std::memset(data - kMargin, kPoison, kMargin + with_margin(bytes)); });
  return data;
}

size_t Device::free(void* address) {
  auto* const data = static_cast<std::byte*>(address);
  const auto found = blocks_.find(data);
  expect(found != blocks_.end() && !std::exchange(found->second.is_freed, true),
         "only an allocation may be freed, once");
  const size_t bytes = found->second.bytes;
  used_ -= bytes;
  pending_.emplace_back([=, this] {
    expect(is_poisoned(data - kMargin, data) && is_poisoned(data + bytes, data + with_margin(bytes)),
           "a kernel wrote outside an allocation");
    std::memset(data, kPoison, bytes);
    blocks_.erase(data);
  });
  return bytes;
}

bool Device::is_device_address(const void* address) const {
  return address >= memory_ && address < memory_ + kAddresses;
}

void Device::expect_allocated(const void* address, size_t bytes) const {
  if (bytes == 0) return;
  auto* const data = static_cast<std::byte*>(const_cast<void*>(address));
  auto after = blocks_.upper_bound(data);
  expect(after != blocks_.begin(), "an operand must lie on the device");
  const auto& [start, block] = *--after;
  expect(!block.is_freed && data + bytes <= start + block.bytes, "an operand must lie within one allocation");
}

cudaError_t Device::queue(cudaStream_t stream, Work work) {
  constexpr size_t kLongestQueue = 1024;
  expect(stream != nullptr, "work must not go to the default stream, which no graph can capture");
  if (stream->is_invalidated) return cudaErrorStreamCaptureInvalidated;
  (stream->capture ? stream->capture->nodes : pending_).push_back(std::move(work));
  if (pending_.size() >= kLongestQueue) finish();
  return cudaSuccess;
}

void Device::finish() {
  if (pending_.empty()) return;
  const auto extent = blocks_.empty() ? 0
                                      : static_cast<size_t>(blocks_.rbegin()->first - memory_) +
                                            with_margin(blocks_.rbegin()->second.bytes);
  expect(mprotect(memory_, extent, PROT_READ | PROT_WRITE) == 0, "the host cannot open the device's memory");
  for (const Work& work : std::exchange(pending_, {})) work();
  mprotect(memory_, extent, PROT_NONE);
}

float rounded(float x, int fraction_bits) {
  const uint32_t unit = 1U << (23 - fraction_bits);
  return std::isfinite(x) ? std::bit_cast<float>((std::bit_cast<uint32_t>(x) + unit / 2) & ~(unit - 1)) : x;
}

}  // namespace ebb::emulator

extern "C" [[gnu::visibility("default")]] int64_t ebb_emulated_count(const char* event) {
  return ebb::emulator::device()->counts[event];
}
