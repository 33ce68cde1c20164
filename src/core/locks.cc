#include "core/locks.h"

#include <pthread.h>

#include <array>

namespace ebb {
namespace {

constinit std::array<std::mutex, static_cast<size_t>(Lock::kHeap) + 1> mutexes;

void lock_all() {
  for (std::mutex& mutex : mutexes) mutex.lock();
}

void unlock_all() {
  for (std::mutex& mutex : mutexes) mutex.unlock();
}

[[gnu::constructor]] void guard_forks() { pthread_atfork(lock_all, unlock_all, unlock_all); }

}  // namespace

std::lock_guard<std::mutex> hold(Lock lock) { return std::lock_guard(mutexes[static_cast<size_t>(lock)]); }

}  // namespace ebb
