#pragma once

#include <algorithm>

#include "core/arithmetic.h"
#include "cpu/products/panel.h"

/// For loops over a tile, whose sums stay in registers only if every index is a constant.
#define EBB_UNROLLED _Pragma("GCC unroll 16")

namespace ebb::kernels {

inline constexpr int64_t kLineBytes = 64;

/// Draws a product's `upcoming` memory into the L2 cache over so many calls of `advance`, each of which
/// fetches kLines cache lines. The address is an integer, since it may pass the end.
template <int kLines>
struct Prefetcher {
  Prefetcher(const PanelProduct& p, int64_t calls) : address(reinterpret_cast<uintptr_t>(p.b)) {
    if (p.upcoming_bytes == 0 || calls == 0) return;
    address = reinterpret_cast<uintptr_t>(p.upcoming);
    pace = static_cast<uintptr_t>(std::min(ceil_div(p.upcoming_bytes, calls), kLines * kLineBytes));
  }

  [[gnu::always_inline]] void advance() {
    EBB_UNROLLED for (int i = 0; i < kLines; ++i) {
      __builtin_prefetch(reinterpret_cast<const void*>(address + i * kLineBytes), 0, 2);
    }
    address += pace;
  }

  /// In place of so many calls of `advance`, for a loop that has no time for them.
  [[gnu::always_inline]] void advance_at_once(int64_t calls) {
    const uintptr_t end = address + static_cast<uintptr_t>(calls) * pace;
    for (; address < end; address += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address = end;
  }

  uintptr_t address;
  uintptr_t pace = 0;
};

}  // namespace ebb::kernels
