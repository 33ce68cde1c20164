#pragma once

#include <unistd.h>

#include <fstream>
#include <string>

namespace ebb {

/// Whether a thread of this process comes to sleep in the kernel, which one that spins or yields never does.
inline bool falls_asleep(pid_t thread) {
  for (int tries = 0; tries < 1000; ++tries) {
    std::string stat;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), stat);
    if (stat.find(") S ") != std::string::npos) return true;
    usleep(10'000);
  }
  return false;
}

}  // namespace ebb
