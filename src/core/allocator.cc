#include "core/allocator.h"

#include <map>
#include <set>

#include "core/arithmetic.h"
#include "core/meter.h"
#include "core/shelf.h"
#include "core/threads/parallel.h"
#include "ebb/system.h"
#include "platform/locks.h"
#include "platform/pages.h"

namespace ebb {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(EBB_SANITIZE_ADDRESS)
constexpr bool kSanitized = true;  // Every block comes from `new`, where the sanitizer checks its bounds.
#else
constexpr bool kSanitized = false;
#endif

constexpr int64_t kTiny = 64;
constexpr int64_t kSegment = 64 << 20;

// Best fit with coalescing, in large mapped segments. Resident memory follows the high-water mark of what is
// alive, and a loop that frees what it allocates causes no page fault after its first iteration.
class Heap {
 public:
  /// Only for the holder of Lock::kHeap. Never destroyed: tensors may outlive static destructors.
  static Heap& instance() {
    alignas(Heap) static std::byte memory[sizeof(Heap)];
    static Heap* const heap = new (memory) Heap;
    return *heap;
  }

  std::byte* take(int64_t bytes) {
    Records rest;
    auto fit = free_.lower_bound({bytes, nullptr});
    if (fit == free_.end()) {
      // No free segment is large enough, so keeping any would only add to the footprint.
      unmap_free_segments();
      Records whole;
      const int64_t size = std::max(kSegment, round_up(bytes, kHugePage));
      std::byte* start = map_pages(size);
      fit = add_free(whole, start, size, start);
    }
    const auto [size, start] = *fit;
    Block& block = blocks_.at(start);
    if (size > bytes) add_free(rest, start + bytes, size - bytes, block.segment);
    block.bytes = bytes;
    block.ticket = free_.extract(fit);
    return start;
  }

  void give_back(std::byte* start) noexcept {
    auto block = blocks_.find(start);
    Free::node_type ticket = std::move(block->second.ticket);
    const auto joins = [&](auto other) {
      return other->second.ticket.empty() && other->second.segment == block->second.segment &&
             free_.erase({other->second.bytes, other->first}) > 0;
    };
    if (const auto next = std::next(block); next != blocks_.end() && joins(next)) {
      block->second.bytes += next->second.bytes;
      blocks_.erase(next);
    }
    if (block != blocks_.begin() && joins(std::prev(block))) {
      std::prev(block)->second.bytes += block->second.bytes;
      block = std::prev(blocks_.erase(block));
    }
    ticket.value() = {block->second.bytes, block->first};
    free_.insert(std::move(ticket));
  }

  void release() {
    unmap_free_segments();
    for (const auto& [bytes, start] : free_) discard_pages(start, bytes);
  }

 private:
  using Free = std::set<std::pair<int64_t, std::byte*>>;

  struct Block {
    int64_t bytes;
    std::byte* segment;
    Free::node_type ticket = {};  // Its entry in `free_`, kept while in use so that freeing never allocates.
  };

  using Blocks = std::map<std::byte*, Block>;

  /// The map's and the set's nodes for one free block. Allocating them may fail, so it is done before the
  /// heap changes.
  struct Records {
    Records() {
      Blocks blocks;
      block = blocks.extract(blocks.try_emplace(nullptr).first);
      Free free;
      entry = free.extract(free.emplace().first);
    }

    Blocks::node_type block;
    Free::node_type entry;
  };

  Free::iterator add_free(Records& records, std::byte* start, int64_t bytes, std::byte* segment) {
    records.block.key() = start;
    records.block.mapped() = {bytes, segment};
    blocks_.insert(std::move(records.block));
    records.entry.value() = {bytes, start};
    return free_.insert(std::move(records.entry)).position;
  }

  void unmap_free_segments() {
    for (auto entry = free_.lower_bound({kSegment, nullptr}); entry != free_.end();) {
      const auto [bytes, start] = *entry;
      const auto block = blocks_.find(start);
      const auto next = std::next(block);
      if (block->second.segment != start || (next != blocks_.end() && next->second.segment == start)) {
        ++entry;
        continue;
      }
      unmap_pages(start, bytes);
      blocks_.erase(block);
      entry = free_.erase(entry);
    }
  }

  Blocks blocks_;
  Free free_;
};

struct OwnedStorage : detail::Storage {
  explicit OwnedStorage(int64_t size) { bytes = size; }
  OwnedStorage(const OwnedStorage&) = delete;
  OwnedStorage& operator=(const OwnedStorage&) = delete;
};

// Shares one allocation with its reference count.
struct TinyStorage : OwnedStorage {
  explicit TinyStorage(int64_t size) : OwnedStorage(size) { data = elements; }

  alignas(16) std::byte elements[kTiny];
};

struct SmallStorage : OwnedStorage {
  explicit SmallStorage(int64_t size, int64_t slack = kAlignment - 1) : OwnedStorage(size) {
    // Aligning by hand is several times faster than glibc's aligned allocation.
    block.reset(new (std::nothrow) std::byte[size + slack]);
    if (!block) out_of_memory(size);
    data = block.get() + (-reinterpret_cast<uintptr_t>(block.get()) & slack);
  }

  std::unique_ptr<std::byte[]> block;
};

struct HeapStorage : OwnedStorage {
  explicit HeapStorage(int64_t size) : OwnedStorage(size) {
    const auto lock = hold(Lock::kHeap);
    data = Heap::instance().take(round_up(size, kAlignment));
  }
  ~HeapStorage() {
    const auto lock = hold(Lock::kHeap);
    Heap::instance().give_back(data);
  }
};

struct MappedStorage : OwnedStorage {
  explicit MappedStorage(int64_t size) : OwnedStorage(size) { data = map_pages(whole_pages(size)); }
  ~MappedStorage() { unmap_pages(data, whole_pages(bytes)); }
};

thread_local Meter* meter = nullptr;

}  // namespace

Meter*& current_meter() { return meter; }

std::shared_ptr<detail::Storage> allocate_storage(int64_t bytes) {
  if (meter) return meter->allocate(bytes);
  if (kSanitized) return std::make_shared<SmallStorage>(bytes, 0);
  if (bytes <= kTiny) return std::make_shared<TinyStorage>(bytes);
  if (bytes < kLargeBlock) return std::make_shared<SmallStorage>(bytes);
  return std::make_shared<HeapStorage>(bytes);
}

std::shared_ptr<detail::Storage> allocate_lasting_storage(int64_t bytes) {
  if (meter) return meter->allocate(bytes);
  if (kSanitized || bytes < kLargeBlock) return std::make_shared<SmallStorage>(bytes);
  return std::make_shared<MappedStorage>(bytes);
}

std::shared_ptr<detail::Storage> allocate_resident_storage(int64_t bytes) {
  auto storage = allocate_lasting_storage(bytes);
  if (kSanitized || bytes < kHugePage) return storage;
  // The system takes longer to zero the pages than to fill them from a file, so each thread takes a share.
  const int64_t share = round_up(ceil_div(bytes, thread_count()), kHugePage);
  parallel_for(ceil_div(bytes, share), 1, [&](int64_t begin, int64_t end) {
    make_resident(storage->data + begin * share, std::min(end * share, bytes) - begin * share);
  });
  return storage;
}

// Each segment in use may end in a huge page that is hardly used. All segments but one are over half full.
int64_t resident_bound(int64_t bytes, int64_t large_blocks) {
  const int64_t segments =
      bytes <= kSegment ? 1 : std::clamp<int64_t>(large_blocks, 1, bytes / (kSegment / 2) + 1);
  return round_up(bytes, kHugePage) + (segments - 1) * kHugePage;
}

void release_memory() {
  AnyShelf::clear_all();
  AnyShelf::clear_all();  // What was on one shelf may have put its memory on another.
  {
    const auto lock = hold(Lock::kHeap);
    Heap::instance().release();
  }
  trim_malloc();
}

}  // namespace ebb
