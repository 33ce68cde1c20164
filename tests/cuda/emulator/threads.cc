#undef _FORTIFY_SOURCE  // It takes a jump to another stack for a fault.

#include "cuda/emulator/threads.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "cuda/common/launch.h"
#include "cuda/emulator/rules.h"

namespace ebb::cuda {
// Twice the limit, so that a write beyond the end lands where it is noticed.
Quad shared_quads[2 * emulator::kMostSharedBytes / sizeof(Quad)];
}  // namespace ebb::cuda

namespace ebb::emulator {

uint3 threadIdx, blockIdx;
dim3 gridDim;

namespace {

constexpr unsigned kLanes = 32;

/// `makecontext` gives it a stack. After that it is entered and left by `_longjmp`, which makes no system
/// call.
struct Fiber {
  enum State : uint8_t { kReady, kAtBarrier, kAtExchange, kDone };
  static constexpr size_t kStackBytes = 128 << 10;

  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  jmp_buf place;
  bool has_started = false;
  State state = kDone;
  int line = 0;
  int distance = 0;
  uint64_t offered = 0, received = 0;
};

// Never destroyed: work may still be waited for while the process exits.
std::deque<Fiber>& fibers = *new std::deque<Fiber>;
Fiber* current = nullptr;
const std::function<void()>* current_kernel = nullptr;
jmp_buf scheduler;

[[gnu::noinline]] void pause_at(Fiber::State state, int line) {
  current->state = state;
  current->line = line;
  if (_setjmp(current->place) == 0) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    (*current_kernel)();
    pause_at(Fiber::kDone, 0);
  }
}

[[gnu::noinline]] void start_current() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {current->stack.get(), 0, Fiber::kStackBytes};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
  current = &fibers[thread];
  threadIdx = {thread, 0, 0};
  if (_setjmp(scheduler) != 0) return;
  if (std::exchange(current->has_started, true)) _longjmp(current->place, 1);
  start_current();
}

std::vector<unsigned> in_random_order(unsigned count) {
  static std::minstd_rand generator;
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, generator);
  return order;
}

/// Until each of its lanes has ended or waits for the block.
void run_warp(unsigned first, std::span<const unsigned> lanes) {
  for (;;) {
    int exchanging = 0;
    for (const unsigned lane : lanes) {
      resume(first + lane);
      exchanging += current->state == Fiber::kAtExchange;
    }
    if (exchanging == 0) return;
    for (const unsigned lane : lanes) {
      Fiber& fiber = fibers[first + lane];
      expect(exchanging == kLanes && fiber.line == fibers[first].line,
             "all lanes of a warp must reach the same shuffle");
      fiber.received = fibers[first + (lane ^ static_cast<unsigned>(fiber.distance))].offered;
    }
  }
}

void run_block(std::span<const unsigned> warps, std::span<const unsigned> lanes) {
  do {
    for (const unsigned warp : warps) run_warp(warp * kLanes, lanes);
    for (size_t thread = 0; thread < warps.size() * kLanes; ++thread)
      expect(fibers[thread].line == fibers[0].line, "all threads of a block must reach the same barrier");
  } while (fibers[0].state != Fiber::kDone);
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel) {
  constexpr uint8_t kPoison = 0xff;
  expect(threads % kLanes == 0, "the emulator runs whole warps only");
  if (fibers.size() < threads) fibers.resize(threads);
  const std::vector<unsigned> warps = in_random_order(threads / kLanes), lanes = in_random_order(kLanes);
  const std::span shared(reinterpret_cast<uint8_t*>(cuda::shared_quads), sizeof(cuda::shared_quads));
  const std::span beyond = shared.subspan(shared_bytes, 4096);
  std::ranges::fill(beyond, kPoison);
  current_kernel = &kernel;
  gridDim = dim3(blocks);
  for (const unsigned block : in_random_order(blocks)) {
    blockIdx = {block, 0, 0};
    std::ranges::fill(shared.first(shared_bytes), kPoison);
    run_block(warps, lanes);
  }
  expect(std::ranges::count(beyond, kPoison) == std::ssize(beyond), "a block wrote beyond its shared memory");
}

void wait_for_block(int line) { pause_at(Fiber::kAtBarrier, line); }

uint64_t exchange_in_warp(unsigned mask, uint64_t value, int distance, int line) {
  expect(mask == ~0U && distance > 0 && distance < int{kLanes},
         "a shuffle must name lanes of the whole warp");
  current->offered = value;
  current->distance = distance;
  pause_at(Fiber::kAtExchange, line);
  return current->received;
}

}  // namespace ebb::emulator
