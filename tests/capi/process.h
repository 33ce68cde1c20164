#pragma once

#include <unistd.h>

#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <thread>

// What this process takes from the system.
namespace ebb::testbed {

inline int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

inline int threads_named(const std::string& wanted) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name == wanted;
  }
  return count;
}

/// Sleeps, and returns the CPU time that the other threads take meanwhile.
inline double cpu_seconds_of_others_over(double seconds) {
  const auto read = [](clockid_t clock) {
    timespec now{};
    clock_gettime(clock, &now);
    return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
  };
  const double own = read(CLOCK_THREAD_CPUTIME_ID), all = read(CLOCK_PROCESS_CPUTIME_ID);
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  const double by_all = read(CLOCK_PROCESS_CPUTIME_ID) - all;
  return std::max(0.0, by_all - (read(CLOCK_THREAD_CPUTIME_ID) - own));
}

}  // namespace ebb::testbed
