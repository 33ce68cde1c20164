#include "core/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <mutex>
#include <thread>

#include "core/arithmetic.h"
#include "core/check.h"
#include "core/cpu.h"
#include "ebb/system.h"

namespace ebb {
namespace {

constexpr int kMaxThreads = 256;
// Long enough to bridge the serial stretches of a model, and short next to a scheduler's time slice.
constexpr auto kSpin = std::chrono::microseconds(200);

std::atomic<int> default_threads = 0;
thread_local int thread_limit = 0;
thread_local bool inside_loop = false;

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns false if `ready` is still false after kSpin.
template <class Ready>
bool spin_until(const Ready& ready) {
  if (ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  do {
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
      pause();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// One call of parallel_for. It lives on its caller's stack.
class Loop {
 public:
  Loop(int64_t count, int64_t grain, int threads, FunctionRef<void(int64_t, int64_t, int)> body)
      : count_(count), grain_(grain), grains_(ceil_div(count, grain)), threads_(threads), body_(body) {
    for (int i = 0; i < threads; ++i) shares_[i].next = share_start(i);
  }

  // Works through the worker's own share, then through what is left of the others'.
  void work(int worker) noexcept {
    try {
      for (int i = 0; i < threads_; ++i) drain((worker + i) % threads_, worker);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct alignas(64) Share {
    int64_t next;  // Accessed atomically. Not std::atomic, which would zero all 256 for every loop.
  };

  int64_t share_start(int share) const { return grains_ * share / threads_; }

  // Each bite is half of what remains: few hand-overs at first, and a fine balance at the end.
  void drain(int share, int worker) {
    const std::atomic_ref<int64_t> next(shares_[share].next);
    const int64_t end = share_start(share + 1);
    int64_t first = next.load(std::memory_order_relaxed);
    while (first < end && !failed_.load(std::memory_order_relaxed)) {
      const int64_t last = first + ceil_div(end - first, 2);
      if (!next.compare_exchange_weak(first, last, std::memory_order_relaxed)) continue;
      body_(first * grain_, std::min(last * grain_, count_), worker);
      first = last;
    }
  }

  const int64_t count_;
  const int64_t grain_;
  const int64_t grains_;
  const int threads_;
  const FunctionRef<void(int64_t, int64_t, int)> body_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  std::array<Share, kMaxThreads> shares_;
};

// A thread with a mailbox. A caller reserves it, offers a loop, and takes the offer back if the thread has
// not started by the time the work is done, so a late worker costs nothing.
class alignas(64) Worker {
 public:
  bool try_offer(Loop& loop, int index) {
    State idle = kIdle;
    if (!state_.compare_exchange_strong(idle, kReserved, std::memory_order_acquire)) return false;
    if (!started_ && !start()) {
      state_ = kIdle;
      return false;
    }
    loop_ = &loop;
    index_ = index;
    caller_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    announce(kOffered);
    return true;
  }

  void finish() {
    State seen = kOffered;
    if (state_.load(std::memory_order_relaxed) == kOffered && state_.compare_exchange_strong(seen, kIdle))
      return;
    await(kDone);
    state_.store(kIdle, std::memory_order_release);
  }

 private:
  enum State : uint8_t { kIdle, kReserved, kOffered, kWorking, kDone };

  bool start() {
    // The thread inherits a full mask, so that the host program's signals never land on it.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread{};
    const auto entry = [](void* self) -> void* { static_cast<Worker*>(self)->serve(); };
    started_ = pthread_create(&thread, nullptr, entry, this) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (started_) pthread_detach(thread);
    return started_;
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "ebb-worker");
    inside_loop = true;
    while (true) {
      // After any wake-up it spins again: an offer that it missed means that more are coming.
      while (!spin_until([&] { return state_.load(std::memory_order_relaxed) == kOffered; })) sleep(kOffered);
      if (sched_getcpu() == caller_cpu_.load(std::memory_order_relaxed)) step_aside();
      State offered = kOffered;
      if (!state_.compare_exchange_strong(offered, kWorking)) continue;
      loop_->work(index_);
      announce(kDone);
    }
  }

  // Linux often wakes a thread on the waker's CPU, above all in a virtual machine, and may leave the two to
  // share it for many milliseconds. Ruling that CPU out for an instant makes it migrate the thread at once.
  void step_aside() {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_move_ < kSpin * 10) return;
    last_move_ = now;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
    cpu_set_t others = allowed;
    CPU_CLR(sched_getcpu(), &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
  }

  void await(State wanted) {
    if (spin_until([&] { return state_.load() == wanted; })) return;
    while (state_.load() != wanted) sleep(wanted);
  }

  void sleep(State wanted) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (state_.load() != wanted) changed_.wait(lock);
    --sleepers_;
  }

  void announce(State state) {
    state_.store(state);
    if (sleepers_.load() == 0) return;
    {
      const std::lock_guard lock(mutex_);
    }
    changed_.notify_all();
  }

  std::atomic<State> state_ = kIdle;
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> caller_cpu_ = -1;
  Loop* loop_ = nullptr;
  int index_ = 0;
  bool started_ = false;
  std::chrono::steady_clock::time_point last_move_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

using Pool = std::array<Worker, kMaxThreads - 1>;

// Never destroyed, since its threads never end. A forked child has none of them, and starts afresh.
Pool& pool() {
  alignas(Pool) static std::byte memory[sizeof(Pool)];
  static Pool* const workers = [] {
    pthread_atfork(nullptr, nullptr, [] { new (memory) Pool; });
    return new (memory) Pool;
  }();
  return *workers;
}

void check_thread_count(int count) {
  require(count >= 1 && count <= kMaxThreads, "the number of threads must be from 1 to {}, not {}",
          kMaxThreads, count);
}

}  // namespace

int get_num_threads() {
  if (const int count = default_threads.load(std::memory_order_relaxed); count > 0) return count;
  static const int cpus = std::min(usable_cpus(), kMaxThreads);
  return cpus;
}

void set_num_threads(int count) {
  check_thread_count(count);
  default_threads = count;
}

int thread_count() { return thread_limit > 0 ? thread_limit : get_num_threads(); }

ThreadLimit::ThreadLimit(int count) : previous_(thread_limit) {
  if (count == 0) return;
  check_thread_count(count);
  thread_limit = count;
}

ThreadLimit::~ThreadLimit() { thread_limit = previous_; }

void detail::run_in_parallel(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t, int)> body) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  const int threads = inside_loop ? 1 : static_cast<int>(std::min<int64_t>(thread_count(), count / grain));
  if (threads <= 1) return body(0, count, 0);

  // Callers share the workers, and do without those that are busy.
  Loop loop(count, grain, threads, body);
  std::array<Worker*, kMaxThreads> crew;
  int hired = 0;
  const int candidates = std::max(threads, get_num_threads()) - 1;
  for (int i = 0; i < candidates && hired < threads - 1; ++i) {
    if (pool()[i].try_offer(loop, hired + 1)) crew[hired++] = &pool()[i];
  }
  inside_loop = true;
  loop.work(0);
  inside_loop = false;
  for (int i = 0; i < hired; ++i) crew[i]->finish();
  loop.rethrow();
}

}  // namespace ebb
