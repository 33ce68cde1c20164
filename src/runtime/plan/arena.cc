#include "runtime/plan/arena.h"

#include <map>
#include <memory_resource>
#include <set>

#include "core/allocator.h"
#include "core/arithmetic.h"
#include "core/check.h"

namespace ebb {
namespace {

// Best fit over offsets, in an arena that grows at its end.
class Offsets {
 public:
  int64_t take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) return extend(bytes);
    const auto [size, offset] = *fit;
    remove(offset);
    if (size > bytes) add(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const int64_t start = gap_ending_at(offset); start != offset) {
      bytes += remove(start);
      offset = start;
    }
    add(offset, bytes);
  }

  int64_t size() const { return end_; }

 private:
  int64_t extend(int64_t bytes) {
    const int64_t offset = gap_ending_at(end_);
    if (offset != end_) remove(offset);
    require(!__builtin_add_overflow(offset, bytes, &end_),
            "the memory that this job needs overflows 64 bits");
    return offset;
  }

  // The start of the gap that ends at `end`, or `end` itself if there is none.
  int64_t gap_ending_at(int64_t end) const {
    const auto after = gaps_.lower_bound(end);
    if (after == gaps_.begin()) return end;
    const auto [offset, bytes] = *std::prev(after);
    return offset + bytes == end ? offset : end;
  }

  void add(int64_t offset, int64_t bytes) {
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  int64_t remove(int64_t offset) {
    const int64_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::map<int64_t, int64_t> gaps_{&memory_};
  std::pmr::set<std::pair<int64_t, int64_t>> by_size_{&memory_};
  int64_t end_ = 0;
};

size_t outermost_container(const Plan& plan, size_t index) {
  while (index != kNone && plan.buffers[index].container != kNone) index = plan.buffers[index].container;
  return index;
}

void keep_alive(Buffer& buffer, size_t first_step, size_t last_step) {
  buffer.first_step = std::min(buffer.first_step, first_step);
  buffer.last_step = std::max(buffer.last_step, last_step);
}

// Makes each container live as long as the buffers within it. A container comes after those buffers in the
// list, so one pass reaches the outermost.
void extend_containers(Plan& plan) {
  for (const Buffer& inner : plan.buffers) {
    if (inner.container != kNone)
      keep_alive(plan.buffers[inner.container], inner.first_step, inner.last_step);
  }
}

void find_lifetimes(Plan& plan) {
  for (size_t now = 0; now < plan.steps.size(); ++now) {
    const Step& step = plan.steps[now];
    for (const Tensors* operands : {&step.in, &step.out}) {
      for (const Tensor& x : *operands) {
        if (const size_t index = buffer_of(plan, x); index != kNone)
          keep_alive(plan.buffers[index], now, now);
      }
    }
    if (step.scratch) keep_alive(plan.buffers[step.scratch->version], now, now);
  }
  for (const size_t index : plan.results)
    keep_alive(plan.buffers[index], plan.steps.size(), plan.steps.size());
  extend_containers(plan);
}

// The chains of a wave run in no fixed order, so any buffer that the wave touches must live for all of it.
void stretch_over_waves(Plan& plan) {
  if (plan.waves.empty()) return;
  std::vector<const Wave*> wave_at(plan.steps.size() + 1);
  for (const Wave& wave : plan.waves) {
    for (size_t step = wave.starts.front(); step < wave.starts.back(); ++step) wave_at[step] = &wave;
  }
  for (Buffer& buffer : plan.buffers) {
    if (buffer.first_step == kNone) continue;
    if (const Wave* wave = wave_at[buffer.first_step]) buffer.first_step = wave->starts.front();
    if (const Wave* wave = wave_at[buffer.last_step]) buffer.last_step = wave->starts.back() - 1;
  }
}

bool can_overwrite(const Plan& plan, size_t now, const Tensor& x) {
  const Step& step = plan.steps[now];
  const size_t index = buffer_of(plan, x);
  if (index == kNone) return false;
  const Buffer& buffer = plan.buffers[index];
  if (buffer.last_step != now || buffer.container != kNone || !fills(x, buffer)) return false;
  // Within a wave, only what this chain wrote is safe to overwrite: another chain may still read the rest.
  const Step& writer = plan.steps[buffer.first_step];
  if (step.wave != 0 && (writer.wave != step.wave || writer.chain != step.chain)) return false;
  if (x.dtype() != step.out[0].dtype() || !same_layout(x, step.out[0])) return false;
  // Any other operand in that memory would be read after it has changed.
  for (size_t i = 0; i < step.in.size(); ++i) {
    const bool is_harmless = step.kernel->overwrites.contains(i) &&
                             same_layout(step.in[i] ? step.in[i] : x, x) &&
                             buffer_of(plan, step.in[i]) == index && fills(step.in[i], buffer);
    if (!is_harmless && outermost_container(plan, buffer_of(plan, step.in[i])) == index) return false;
  }
  return true;
}

void reuse_in_place(Plan& plan, size_t now) {
  const Step& step = plan.steps[now];
  for (size_t i = 0; i < step.in.size(); ++i) {
    if (step.kernel->overwrites.contains(i) && can_overwrite(plan, now, step.in[i])) {
      Buffer& inner = plan.buffers[buffer_of(plan, step.in[i])];
      inner.container = buffer_of(plan, step.out[0]);
      inner.offset = step.out[0].impl().byte_offset;
      return;
    }
  }
}

void assign_offsets(Plan& plan) {
  struct Event {
    // Twice the step at which a buffer starts to live, or one more than twice the step at which it dies.
    size_t time;
    Buffer* buffer;
  };
  std::vector<Event> events;
  events.reserve(2 * plan.buffers.size());
  for (Buffer& buffer : plan.buffers) {
    if (buffer.container != kNone || buffer.result != kNone || buffer.bytes() == 0 ||
        buffer.first_step == kNone)
      continue;
    events.push_back({2 * buffer.first_step, &buffer});
    events.push_back({2 * buffer.last_step + 1, &buffer});
  }
  std::ranges::stable_sort(events, {}, &Event::time);

  Offsets offsets;
  for (const auto& [time, buffer] : events) {
    const int64_t bytes = round_up(buffer->bytes(), kAlignment);
    if (time % 2 == 0) {
      buffer->offset = offsets.take(bytes);
    } else {
      offsets.give_back(buffer->offset, bytes);
    }
  }
  plan.arena_bytes = offsets.size();

  for (auto inner = plan.buffers.rbegin(); inner != plan.buffers.rend(); ++inner) {
    if (inner->container == kNone) continue;
    inner->result = plan.buffers[inner->container].result;
    inner->offset += plan.buffers[inner->container].offset;
  }
}

// A placeholder until the plan is placed. Not null, since scratch rules compute the addresses of views.
std::byte* nowhere() { return reinterpret_cast<std::byte*>(alignof(std::max_align_t)); }

}  // namespace

bool is_placed(const Tensor& x) { return x.impl().storage->data != nowhere(); }

// Nothing writes to a plan's tensors in place, so their version counter is free to hold the buffer's index.
std::shared_ptr<detail::Storage> new_planned_storage(int64_t bytes, size_t index, const Backend* device) {
  auto storage = std::make_shared<detail::Storage>();
  storage->data = nowhere();
  storage->bytes = bytes;
  storage->device = device;
  storage->version = index;
  return storage;
}

size_t buffer_of(const Plan& plan, const Tensor& x) {
  if (!x) return kNone;
  const detail::Storage* storage = x.impl().storage.get();
  const size_t index = storage->version;
  return index < plan.buffers.size() && plan.buffers[index].storage.get() == storage ? index : kNone;
}

bool fills(const Tensor& x, const Buffer& buffer) {
  return x.impl().byte_offset == 0 && x.nbytes() == buffer.bytes() && is_dense(x);
}

void lay_out_memory(Plan& plan) {
  find_lifetimes(plan);
  for (size_t now = 0; now < plan.steps.size(); ++now) reuse_in_place(plan, now);
  extend_containers(plan);
  stretch_over_waves(plan);
  assign_offsets(plan);
}

}  // namespace ebb
