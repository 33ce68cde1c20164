#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "ebb/tensor.h"

namespace ebb {

/// Counts a job's memory against a limit. `allocate` and `take` may wait for other jobs to free some, and
/// throw if the limit would still be passed.
class Meter : public std::enable_shared_from_this<Meter> {
 public:
  virtual ~Meter() = default;

  /// Memory that counts until it is freed.
  virtual std::shared_ptr<detail::Storage> allocate(int64_t bytes) = 0;
  /// Counts memory that the caller gets from `new`. Use it through Charge.
  virtual void take(int64_t bytes) = 0;
  virtual void give_back(int64_t bytes) noexcept = 0;
  /// What could be allocated now.
  virtual int64_t room() = 0;
};

/// The meter of the calling thread's job, which sees every tensor that the thread allocates. Null if the job
/// has no limit.
Meter*& current_meter();

/// Counts memory that is not a tensor's elements, for as long as it lives. Add to it before allocating.
class Charge {
 public:
  Charge() = default;
  explicit Charge(int64_t bytes) { add(bytes); }
  Charge(Charge&& other) noexcept : meter_(std::move(other.meter_)), bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(meter_, other.meter_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() {
    if (meter_) meter_->give_back(bytes_);
  }

  /// The meter is the one that was current at the first addition.
  void add(int64_t bytes) {
    if (bytes_ == 0 && current_meter()) meter_ = current_meter()->shared_from_this();
    if (meter_) meter_->take(bytes);
    bytes_ += bytes;
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<Meter> meter_;
  int64_t bytes_ = 0;
};

/// The deleter of a storage that the meter did not allocate, such as a device's. It holds the storage's
/// charge.
struct ChargedDeleter {
  void operator()(detail::Storage* storage) {
    destroy(storage);
    charge = {};
  }

  void (*destroy)(detail::Storage* storage);
  Charge charge;
};

/// The bytes that a tensor's own objects take, besides its elements.
inline constexpr int64_t kTensorRecordBytes = 640;

}  // namespace ebb
