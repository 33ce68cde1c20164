#pragma once

#include <memory>

#include "ebb/tensor.h"

namespace ebb {

/// A cache line, and the widest vector. Kernels may be faster for it but must not rely on it.
inline constexpr int64_t kAlignment = 64;

/// Memory for a tensor. Large blocks are kept for reuse when freed, because faulting pages in again costs
/// more than most operators do.
std::shared_ptr<detail::Storage> allocate_storage(int64_t bytes);

/// Memory for weights and arenas: on huge pages where possible, and returned to the system when freed.
std::shared_ptr<detail::Storage> allocate_lasting_storage(int64_t bytes);
/// The same, for memory that is about to be filled: its pages are fetched at once, in the quickest way.
std::shared_ptr<detail::Storage> allocate_resident_storage(int64_t bytes);

}  // namespace ebb
