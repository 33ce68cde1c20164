// A service's life through the inference library: bench_soak [SECONDS]. Four threads send random shapes and
// bad requests, cancel runs and reload models. It fails if an answer is wrong, if resident memory grows, or
// if it uses the CPU once idle.
#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>

#include "capi/process.h"
#include "capi/testbed.h"

namespace ebb::testbed {
namespace {

constexpr int kCallers = 4;
constexpr int kPeriods = 10;
/// Caches take some seconds to fill, so a shorter soak says nothing of growth.
constexpr double kShortestToJudge = 20;
constexpr double kMiB = 1 << 20;

struct Tally {
  std::atomic<int64_t> answers, refusals, cancels, reloads, wrong;
} tally;

void check(bool is_right, std::atomic<int64_t>& kind, const char* what) {
  ++(is_right ? kind : tally.wrong);
  if (!is_right) std::fprintf(stderr, "wrong: %s (the last error was: %s)\n", what, ebb_last_error());
}

/// One version of all the models. Runs keep the version that they started on.
struct Release {
  Release(uint64_t seed, int threads)
      : weights(seed),
        ranker(load(weights.file(), {.threads = threads})),
        finder(load(finder_file(), {.threads = threads})),
        counter(load(counter_file(), {.threads = threads})) {}

  Ranker weights;
  Handle ranker, finder, counter;
};

class Service {
 public:
  std::shared_ptr<const Release> current() {
    const std::lock_guard lock(mutex_);
    return current_;
  }
  void replace(std::shared_ptr<const Release> release) {
    const std::lock_guard lock(mutex_);
    current_.swap(release);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<const Release> current_ = std::make_shared<Release>(0, 0);
};

class Caller {
 public:
  Caller(Service& service, uint64_t seed) : service_(service), random_(seed) {}

  void act() {
    const std::shared_ptr<const Release> release = service_.current();
    const int64_t choice = between(0, 999);
    if (choice < 650) return rank(*release);
    if (choice < 780) return search(*release);
    if (choice < 850) return loop(*release);
    if (choice < 960) return misuse(*release);
    if (choice < 990) return cancel(*release);
    if (choice < 999) return load_a_broken_file(*release);
    service_.replace(std::make_shared<Release>(random_(), between(0, 3)));
    ++tally.reloads;
  }

 private:
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random_); }

  // Half of them are of a few shapes, whose plans are cached.
  Request any_request() {
    if (between(0, 1)) return {between(1, 2), 8 * between(1, 2), 8, random_()};
    return {between(1, 4), between(1, 20), between(1, 20), random_()};
  }

  void rank(const Release& release) {
    Request request = any_request();
    check(request.run(release.ranker.get()) == EBB_OK && request.is_right(release.weights), tally.answers,
          "rank");
  }

  void search(const Release& release) {
    Search search(between(0, 20000), random_());
    check(search.run(release.finder.get()) == EBB_OK && search.is_right(), tally.answers, "search");
  }

  void loop(const Release& release) {
    const int64_t trips = between(0, 50);
    float result = -1;
    check(count(release.counter.get(), trips, result) == EBB_OK && result == static_cast<float>(trips),
          tally.answers, "loop");
  }

  void misuse(const Release& release) {
    Request request = any_request();
    ebb_status expected = EBB_REFUSED;
    switch (between(0, 5)) {
      case 0: request.users.back() = Ranker::kUsers + between(0, 1000); break;
      case 1: request.inputs[0].shape[1] = between(1, Ranker::kIn - 1); break;
      case 2: request.inputs[1].dtype = EBB_INT32; break;
      case 3: request.inputs[0].rank = 3; break;
      case 4: request.inputs[0].data = nullptr, expected = EBB_INVALID_ARGUMENT; break;
      default: request.output.capacity -= 4, expected = EBB_SHORT_OUTPUT;
    }
    check(request.run(release.ranker.get()) == expected, tally.refusals, "bad request");
  }

  // The request may be done in time. The endless loop cannot be.
  void cancel(const Release& release) {
    Request request = any_request();
    ebb_cancel_flag flag{};
    const std::jthread canceller([&flag, delay = std::chrono::microseconds(between(0, 300))] {
      std::this_thread::sleep_for(delay);
      ebb_cancel(&flag);
    });
    const ebb_status status = request.run(release.ranker.get(), &flag);
    check(status == EBB_OK ? request.is_right(release.weights) : status == EBB_CANCELLED,
          status == EBB_OK ? tally.answers : tally.cancels, "cancelled request");
    float result = 0;
    check(count(release.counter.get(), INT64_MAX, result, &flag) == EBB_CANCELLED, tally.cancels,
          "endless loop");
  }

  void load_a_broken_file(const Release& release) {
    const std::string file = release.weights.file();
    ebb_model* model = nullptr;
    check(ebb_load_bytes(file.data(), between(0, std::ssize(file) - 100), nullptr, &model) == EBB_REFUSED,
          tally.refusals, "truncated file");
  }

  Service& service_;
  std::mt19937_64 random_;
};

double mean_resident_bytes_over(double seconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  double total = 0, samples = 0;
  for (; samples == 0 || std::chrono::steady_clock::now() < end; ++samples) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    total += static_cast<double>(resident_bytes());
  }
  return total / samples;
}

bool soak(double seconds) {
  Service service;
  std::array<double, kPeriods> resident{};
  {
    std::vector<std::jthread> callers;
    for (int seed = 0; seed < kCallers; ++seed) {
      callers.emplace_back([&service, seed](const std::stop_token& stop) {
        for (Caller caller(service, seed); !stop.stop_requested();) caller.act();
      });
    }
    std::printf("mean resident MiB in each tenth:");
    for (double& bytes : resident) {
      bytes = mean_resident_bytes_over(seconds / kPeriods);
      std::printf(" %.1f", bytes / kMiB);
      std::fflush(stdout);
    }
  }
  const double earlier = (resident[3] + resident[4] + resident[5]) / 3;
  const double later = (resident[7] + resident[8] + resident[9]) / 3;
  const bool is_judged = seconds >= kShortestToJudge;
  const bool grows = is_judged && later > earlier * 1.05 + kMiB;
  std::printf("\nfrom tenths 4-6 to 8-10: %+.1f MiB, %s\n", (later - earlier) / kMiB,
              !is_judged ? "too soon to judge"
              : grows    ? "GROWING"
                         : "flat");
  std::printf("%ld right answers, %ld refusals, %ld cancels, %ld reloads, %ld wrong\n", tally.answers.load(),
              tally.refusals.load(), tally.cancels.load(), tally.reloads.load(), tally.wrong.load());

  cpu_seconds_of_others_over(0.2);
  const double idle_seconds = std::min(seconds / 4, 10.0);
  const double idle_cpu = cpu_seconds_of_others_over(idle_seconds);
  std::printf("idle for %.1f s: %.3f ms of CPU\n", idle_seconds, idle_cpu * 1e3);
  ebb_release_memory();
  std::printf("after ebb_release_memory: %.1f MiB\n", static_cast<double>(resident_bytes()) / kMiB);
  return tally.answers > 0 && tally.wrong == 0 && !grows && idle_cpu < 1e-3;
}

}  // namespace
}  // namespace ebb::testbed

int main(int argc, char** argv) {
  const double seconds = argc > 1 ? std::atof(argv[1]) : 30;
  if (argc > 2 || !(seconds > 0)) {
    std::fprintf(stderr, "usage: bench_soak [SECONDS]\n");
    return 2;
  }
  return ebb::testbed::soak(seconds) ? 0 : 1;
}
