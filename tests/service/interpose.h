#pragma once

#include <atomic>
#include <cstdint>

// This program's own operator new, mmap, malloc and pthread_mutex_lock, which count, and fail on request.
namespace ebb::testbed {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define EBB_SEES_LIBC 0  // The sanitizer has to be the one that interposes malloc and locks.
#else
#define EBB_SEES_LIBC 1
#endif

struct Counters {
  std::atomic<int64_t> live_blocks;  ///< From operator new.
  std::atomic<int64_t> mapped_bytes;
  std::atomic<int64_t> requests;  ///< Calls of operator new and mmap.
  std::atomic<int64_t> mallocs;   ///< And of its kin.
  std::atomic<int64_t> locks;
};
extern Counters counters;

/// While it lives, `count` requests for memory fail, after `granted` have succeeded.
class Shortage {
 public:
  Shortage(int64_t granted, int64_t count);
  ~Shortage();

  bool has_struck() const;
};

}  // namespace ebb::testbed
