#include "service/interpose.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <new>

namespace ebb::testbed {
namespace {

std::atomic<int64_t> first_refused = 0;
std::atomic<int64_t> end_of_refused = 0;

bool is_refused() {
  const int64_t request = counters.requests++;
  return request >= first_refused && request < end_of_refused;
}

/// The function that this program hides. No static's guard, on which a child of `fork` could wait for ever.
template <auto& kOurs>
auto hidden(const char* name) {
  static constinit std::atomic<void*> found = nullptr;
  if (!found) found = dlsym(RTLD_NEXT, name);
  return reinterpret_cast<decltype(&kOurs)>(found.load());
}

}  // namespace

constinit Counters counters;

Shortage::Shortage(int64_t granted, int64_t count) {
  first_refused = counters.requests + granted;
  end_of_refused = first_refused + count;
}

Shortage::~Shortage() { end_of_refused = 0; }

bool Shortage::has_struck() const { return counters.requests > first_refused; }

}  // namespace ebb::testbed

using namespace ebb::testbed;

void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  void* block = is_refused() ? nullptr : std::malloc(bytes);
  if (block) ++counters.live_blocks;
  return block;
}
void* operator new(size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept {
  if (block) --counters.live_blocks;
  std::free(block);
}
[[gnu::noinline]] void operator delete(void* block, size_t) noexcept { operator delete(block); }

// Visible, so that the calls of libc and libstdc++ arrive here too.
#if EBB_SEES_LIBC
#pragma GCC visibility push(default)
extern "C" {

void* mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) noexcept {
  errno = ENOMEM;
  void* mapped =
      is_refused() ? MAP_FAILED : hidden<mmap>("mmap")(address, bytes, protection, flags, file, offset);
  if (mapped != MAP_FAILED) counters.mapped_bytes += static_cast<int64_t>(bytes);
  return mapped;
}
int munmap(void* address, size_t bytes) noexcept {
  counters.mapped_bytes -= static_cast<int64_t>(bytes);
  return hidden<munmap>("munmap")(address, bytes);
}

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept { return ++counters.mallocs, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) noexcept { return ++counters.mallocs, __libc_calloc(count, bytes); }
void* realloc(void* block, size_t bytes) noexcept { return ++counters.mallocs, __libc_realloc(block, bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  return ++counters.mallocs, __libc_memalign(alignment, bytes);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  ++counters.locks;
  return hidden<pthread_mutex_lock>("pthread_mutex_lock")(mutex);
}
}
#pragma GCC visibility pop
#endif
