#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ebb/cost.h"

#pragma GCC visibility push(default)

// Where the time went. docs/cost.md defines each figure.
namespace ebb {

/// A model's kernel call; or, in eager code, all calls of one operator on the same types. Counts and times
/// cover all its calls.
struct NodeProfile : NodeCost {
  std::string types;  ///< Of its inputs and outputs.
  int64_t calls = 0;
  double seconds = 0;
  /// The least time that this machine's arithmetic and bandwidth allow.
  double attainable_seconds = 0;
};

struct ProfileEvent {
  size_t node = 0;  ///< An index into `Profile::nodes`.
  double start_seconds = 0;
  double seconds = 0;
  int64_t live_bytes = 0;  ///< Of the tensors computed so far that are still needed.
};

struct Profile {
  std::string cpu;  ///< Or the GPU, if that is what ran.
  int threads = 0;
  /// The machine's limits, on that many threads.
  double flops_per_second = 0;
  double cache_bytes_per_second = 0;
  double memory_bytes_per_second = 0;

  /// Eager code has neither of these.
  std::optional<double> load_seconds;
  std::optional<double> first_run_seconds;
  int64_t runs = 1;
  double run_seconds = 0;  ///< The median.
  std::vector<NodeProfile> nodes;
  std::vector<ProfileEvent> events;  ///< One run, in order.
};

/// Runs a model for about `seconds`, and at least three times, timing every kernel call.
Profile profile(const Model& model, const NamedTensors& inputs, double seconds = 0.5);

/// Times the kernels that eager code calls on this thread, backward ones too, until `stop`. A thread has one
/// at a time.
class Profiler {
 public:
  Profiler();
  ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  Profile stop();

 private:
  class Session;
  std::shared_ptr<Session> session_;
};

/// Tables by node and by operator, then totals.
std::string to_string(const Profile& profile);
std::string to_json(const Profile& profile);
/// Chrome's trace event format, which Perfetto opens.
std::string to_trace(const Profile& profile);
/// One self-contained page, with a roofline, memory over time and a sortable table.
std::string to_html(const Profile& profile);

}  // namespace ebb

#pragma GCC visibility pop
