#include "runtime/run/budget.h"

#include <bit>

#include "core/allocator.h"
#include "core/check.h"
#include "core/units.h"
#include "platform/pages.h"
#include "runtime/run/runner.h"

namespace ebb {

struct MemoryBudget::Mapping {
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  ~Mapping() {
    if (data) unmap_pages(data, bytes);
    if (ledger) ledger->give(counted);
  }

  std::byte* data = nullptr;
  int64_t bytes = 0;
  Ledger* ledger = nullptr;  ///< Null while the mapping is not counted.
  int64_t counted = 0;
};

struct MemoryBudget::Storage : detail::Storage {
  std::weak_ptr<Meter> budget;  ///< A result may outlive its model.
  Charge charge;                ///< Counts the memory that comes from `new`.
  std::unique_ptr<std::byte[]> small;
  std::unique_ptr<Mapping> large;
};

/// Keeps a freed mapping as a spare. The deleter's type also marks a storage as one that a budget made.
struct MemoryBudget::Deleter {
  void operator()(Storage* freed) const {
    const auto budget = std::static_pointer_cast<MemoryBudget>(freed->budget.lock());
    const std::unique_ptr<Storage> storage(freed);
    std::unique_ptr<Mapping>& mapping = storage->large;
    if (!mapping || !budget) return;
    const auto keep = [&] {
      mapping->ledger = &budget->ledger_;
      Shelf<Mapping>& spares = budget->spares_like(mapping->bytes);
      spares.put(std::move(mapping));
    };
    mapping->ledger ? keep() : budget->ledger_.take_if_idle(mapping->counted, keep);
  }
};

// `process_bytes` includes one plan for each phase. Runners charge for every plan themselves, so those are
// taken out here.
MemoryBudget::MemoryBudget(const Program& program, int64_t limit, int64_t process_bytes)
    : program_(program),
      limit_(limit),
      process_bytes_(process_bytes - program.plans_bytes()),
      capacity_((Dim(limit) - process_bytes_ - program.weights_bytes()).value()) {
  ledger_.give(capacity_);
}

MemoryBudget::~MemoryBudget() = default;

void MemoryBudget::run(int64_t given_bytes, FunctionRef<void()> work) {
  const ScopedValue metered(current_meter(), this);
  ledger_.run([&] {
    admit(given_bytes);
    Mapping given;  // It has no pages, and serves only to give `given_bytes` back at the end.
    given.ledger = &ledger_;
    given.counted = given_bytes;
    work();
  });
}

void MemoryBudget::hand_over(const Tensor& x) {
  if (auto* on_device = std::get_deleter<ChargedDeleter>(x.impl().storage)) on_device->charge = {};
  if (!std::get_deleter<Deleter>(x.impl().storage)) return;
  auto& storage = static_cast<Storage&>(*x.impl().storage);
  if (storage.charge.bytes() == 0) return;
  if (storage.large) std::exchange(storage.large->ledger, nullptr)->give(storage.large->counted);
  storage.charge = {};
}

int64_t MemoryBudget::counted_bytes(int64_t bytes) {
  return kTensorRecordBytes + (bytes < kLargeBlock ? bytes + kAlignment : whole_pages(bytes));
}

std::shared_ptr<detail::Storage> MemoryBudget::allocate(int64_t bytes) {
  if (bytes > std::max<int64_t>(capacity_, 0)) refuse(bytes);
  const std::shared_ptr<Storage> storage(new Storage, Deleter());
  storage->bytes = bytes;
  storage->budget = weak_from_this();
  storage->charge.add(bytes < kLargeBlock ? counted_bytes(bytes) : kTensorRecordBytes);
  if (bytes < kLargeBlock) {
    storage->small.reset(new std::byte[bytes + kAlignment - 1]);
    storage->data = storage->small.get() + -reinterpret_cast<uintptr_t>(storage->small.get()) % kAlignment;
  } else {
    storage->large = map(whole_pages(bytes));
    storage->data = storage->large->data;
  }
  return storage;
}

std::unique_ptr<MemoryBudget::Mapping> MemoryBudget::map(int64_t bytes) {
  std::unique_ptr<Mapping> mapping = spares_like(bytes).take();
  if (!mapping) mapping = std::make_unique<Mapping>();
  mapping->ledger = &ledger_;
  if (mapping->bytes == bytes) return mapping;
  if (bytes > mapping->counted) {
    admit(bytes - mapping->counted);
    mapping->counted = bytes;
  }
  mapping->data = mapping->data ? resize_pages(mapping->data, mapping->bytes, bytes) : map_pages(bytes);
  mapping->bytes = bytes;
  ledger_.give(std::exchange(mapping->counted, bytes) - bytes);
  return mapping;
}

Shelf<MemoryBudget::Mapping>& MemoryBudget::spares_like(int64_t bytes) {
  return spares_[std::bit_width(static_cast<uint64_t>(bytes))];
}

void MemoryBudget::take(int64_t bytes) {
  admit(bytes);
  const int64_t now = from_malloc_ += bytes;
  for (int64_t most = most_from_malloc_; most < now && !most_from_malloc_.compare_exchange_weak(most, now);) {
  }
}

void MemoryBudget::give_back(int64_t bytes) noexcept {
  from_malloc_ -= bytes;
  ledger_.give(bytes);
}

int64_t MemoryBudget::room() {
  for (int effort = 0; reclaim(effort);) ++effort;
  return ledger_.free();
}

void MemoryBudget::admit(int64_t bytes) {
  if (bytes > capacity_) refuse(bytes);
  if (!ledger_.take(bytes, [&](int effort) { return reclaim(effort); }))
    refuse(capacity_ - ledger_.free() + bytes);
  // What `delete` has freed no longer counts, but is resident until malloc is trimmed.
  constexpr int64_t kUntrimmed = 512 << 10;  // Within the allowance for the process.
  if (most_from_malloc_ - from_malloc_ > ledger_.free() + kUntrimmed) {
    most_from_malloc_ = from_malloc_.load();
    trim_malloc();
  }
}

bool MemoryBudget::reclaim(int effort) {
  if (effort > 2) return false;
  // Waits for `release_memory`, which may be freeing the same things.
  const auto lock = hold(Lock::kShelves);
  if (effort == 1) program_.release_runners();
  if (effort == 2) Runner::release_in_use();
  for (Shelf<Mapping>& spares : spares_) spares.clear();
  return true;
}

void MemoryBudget::refuse(int64_t run_bytes) const {
  const auto size = [](auto... parts) { return format_bytes((static_cast<double>(parts) + ...)); };
  fail(
      "the model needs at least {} (weights {}, this run and the model's states {}, program {}), but the "
      "memory limit is {}",
      size(program_.weights_bytes(), run_bytes, process_bytes_), size(program_.weights_bytes()),
      size(run_bytes), size(process_bytes_), size(limit_));
}

}  // namespace ebb
