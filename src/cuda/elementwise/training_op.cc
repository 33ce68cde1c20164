#include "core/visit.h"
#include "cuda/common/operands.h"
#include "cuda/elementwise/training.h"
#include "ops/elementwise/fixed_point.h"
#include "ops/elementwise/update.h"

namespace ebb::cuda {
namespace {

void optimizer_kernel(const Call& call) {
  const auto& rule = call.attrs.as<UpdateRule>();
  visit_real(call.in[0].dtype(), [&]<class T>() {
    const auto array = [&](size_t index) { return address_of<T>(call.out[index]); };
    run(OptimizerStep<T>{array(0), address_of<T>(call.in[0]), array(1), array(2), array(3),
                         call.in[0].numel(), T(rule.lr), T(rule.sign), T(rule.weight_decay), T(rule.shrink),
                         T(rule.first_decay), T(rule.first_gain), T(rule.second_decay), T(rule.second_gain),
                         T(rule.root_scale), T(rule.eps), rule.nesterov});
  });
}

/// The log of changed units lies on the host, so an addition waits for the device.
class FixedPointAdder {
  using Outcome = FixedPointAddition::Outcome;

 public:
  FixedPointAdder(const Call& call, Scratch& scratch)
      : room_(std::max<int64_t>(call.in[0].numel() / 64, 256)),
        outcome_(scratch.take<Outcome>(1)),
        records_(scratch.take<OldNumber>(room_)) {}

  void run(const Call& call) const {
    const auto [undoes, log] = call.attrs.as<FixedPointAttrs>();
    const FixedPointNumbers numbers{array_of(call.out[0]), address_of<int64_t>(call.out[1]),
                                    address_of<int16_t>(call.out[2])};
    const FixedPointAddition addition{
        numbers, address_of(call.in[0]), call.in[0].numel(), undoes, false, outcome_, records_, room_};
    undoes ? subtract(addition, *log) : add(addition, *log);
  }

 private:
  static void transfer(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    check(cudaMemcpyAsync(to, from, bytes, kind, stream()), "moving the records of a fixed-point stream");
    if (kind == cudaMemcpyDeviceToHost) synchronize();
  }

  void add(FixedPointAddition addition, FixedPointLog& log) const {
    ++log.additions;
    log.peak = 0;
    do {
      Outcome outcome{};
      check(cudaMemsetAsync(outcome_, 0, sizeof(outcome), stream()), "clearing a counter");
      cuda::run(addition);
      transfer(&outcome, outcome_, sizeof(outcome), cudaMemcpyDeviceToHost);
      log.peak = std::max(log.peak, std::bit_cast<double>(outcome.peak_bits));
      const auto wanted = static_cast<int64_t>(outcome.wanted);
      std::vector<OldNumber> records(static_cast<size_t>(std::min(wanted, room_)));
      if (wanted > 0)
        transfer(records.data(), records_, records.size() * sizeof(OldNumber), cudaMemcpyDeviceToHost);
      for (const OldNumber& old : records)
        log.rescaled.push_back({log.additions, old.index, old.count, old.exponent});
      addition.resumes = wanted > room_;
    } while (addition.resumes);
  }

  /// Leaves the peak as it is: these values have been seen before, and finding it would mean waiting.
  void subtract(const FixedPointAddition& addition, FixedPointLog& log) const {
    cuda::run(addition);
    const auto has_more = [&] {
      return !log.rescaled.empty() && log.rescaled.back().addition == log.additions;
    };
    while (has_more()) {
      std::vector<OldNumber> records;
      for (; has_more() && std::ssize(records) < room_; log.rescaled.pop_back()) {
        const FixedPointLog::Rescaled& old = log.rescaled.back();
        records.push_back({old.index, old.count, old.exponent});
      }
      // A copy from pageable memory has read it by the time that it returns.
      transfer(records_, records.data(), records.size() * sizeof(OldNumber), cudaMemcpyHostToDevice);
      cuda::run(FixedPointRestoration{addition.numbers, records_, std::ssize(records)});
    }
    --log.additions;
  }

  int64_t room_;
  Outcome* outcome_;
  OldNumber* records_;
};

void hash_kernel(const Call& call) {
  run(Hash{address_of<uint32_t>(call.in[0]), call.attrs.as<HashAttrs>().first, call.in[0].nbytes() / 4,
           address_of<uint32_t>(call.out[0])});
}

constexpr NamedKernel kTrainingKernels[] = {
    {"optimizer_step", {.run = optimizer_kernel}},
    {"add_fixed_point", with_scratch<FixedPointAdder>({.needs_host = true})},
    {"hash_words", {.run = hash_kernel, .row_major = positions(0)}},
};

}  // namespace

KernelTable training_kernels() { return kTrainingKernels; }

}  // namespace ebb::cuda
