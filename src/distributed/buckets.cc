#include "distributed/buckets.h"

#include "autograd/backward.h"
#include "core/layout.h"
#include "ops/device.h"

namespace ebb::distributed {

Buckets::Buckets(TensorList parameters, IntList order, int64_t bucket_bytes)
    : slots_(parameters.size()), bucket_of_(parameters.size()) {
  constexpr int64_t kFirstBucketBytes = 1 << 20;
  const auto type = [&](int64_t index) { return autograd::gradient_type(parameters[index]); };
  for (size_t first = 0, last = 0; first < order.size(); first = last) {
    const DType dtype = type(order[first]).dtype;
    const int64_t limit = buckets_.empty() ? std::min(kFirstBucketBytes, bucket_bytes) : bucket_bytes;
    int64_t count = 0;
    do {
      count += type(order[last++]).shape.numel().value();
    } while (last < order.size() && type(order[last]).dtype == dtype && count * item_size(dtype) < limit);

    const Tensor buffer = allocate_on(device_holding(parameters[order[first]]), {dtype, {count}});
    int64_t offset = 0;
    for (const int64_t index : order.subspan(first, last - first)) {
      slots_[index] = make_view(buffer, type(index).shape, {{}, offset});
      bucket_of_[index] = buckets_.size();
      offset += slots_[index].numel();
    }
    buckets_.push_back({buffer, last - first});
  }
}

void Buckets::begin(CommHook hook, double divisor) {
  hook_ = std::move(hook);
  divisor_ = divisor;
  started_ = 0;
  is_ready_.assign(slots_.size(), false);
  for (Bucket& bucket : buckets_) bucket.missing = bucket.members;
}

void Buckets::mark_ready(size_t parameter) {
  is_ready_[parameter] = true;
  --buckets_[bucket_of_[parameter]].missing;
  for (; started_ < buckets_.size() && buckets_[started_].missing == 0; ++started_) {
    buckets_[started_].work = hook_({started_, buckets_[started_].buffer, divisor_});
  }
  if (started_ > 0) buckets_[started_ - 1].work.is_completed();  // MPI advances only when it is asked.
}

void Buckets::wait() const {
  for (const Bucket& bucket : buckets_) bucket.work.wait();
}

}  // namespace ebb::distributed
