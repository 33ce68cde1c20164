#include <unistd.h>

#include <csignal>
#include <fstream>

#include "commands.h"
#include "core/arithmetic.h"
#include "core/check.h"
#include "core/parallel.h"
#include "distributed/world.h"
#include "inputs.h"
#include "job.h"
#include "runtime/report/json.h"
#include "runtime/report/text.h"
#include "runtime/stopwatch.h"
#include "train/trainer.h"

namespace ebb::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// The first signal asks for a checkpoint. The handler is then gone, so a second one ends the process at once.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

// Not getrusage, whose figure survives exec and so may be that of whatever started this process.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  status >> kibibytes;
  return kibibytes << 10;
}

Json budget_json(const train::Budget& budget) {
  return {{"weights_bytes", budget.weights},     {"optimizer_bytes", budget.optimizer},
          {"gradients_bytes", budget.gradients}, {"arena_bytes", budget.activations},
          {"data_bytes", budget.data},           {"program_bytes", budget.program},
          {"peak_bytes", budget.total()}};
}

class Display final : public train::Listener {
 public:
  Display(bool json, bool is_silent) : json_(json || is_silent), is_silent_(is_silent) {}
  ~Display() override { clear_bar(); }

  void planned(const train::Job& job) override {
    const bool is_planned = job.obstacle().empty();
    if (!is_planned && !is_silent_)
      fmt::print(stderr, "note: training without a plan, because of {}\n", job.obstacle());
    if (json_) return emit("plan", {{"memory", is_planned ? budget_json(job.budget()) : Json(nullptr)}});
    if (is_planned) say(fmt::format("memory: at most {}", to_string(job.budget())));
  }

  void resumed(int64_t step) override {
    if (json_) return emit("resume", {{"step", step}});
    say(step > 0 ? fmt::format("resuming after step {}", step)
                 : "nothing to resume: starting from the first step");
  }

  void stepped(const train::Progress& progress) override {
    last_ = progress;
    if (json_) {
      emit("step", {{"step", progress.step},
                    {"steps", progress.steps},
                    {"epoch", progress.epoch},
                    {"loss", progress.loss},
                    {"lr", progress.lr},
                    {"examples_per_second", progress.examples_per_second},
                    {"peak_bytes", peak_resident_bytes()},
                    {"seconds_left", progress.seconds_left}});
    } else if (isatty(STDERR_FILENO) && (!bar_shown_ || since_drawn_.seconds() > 0.1)) {
      draw_bar(progress);
    }
  }

  void validated(const train::Validation& validation) override {
    const auto& [step, loss, accuracy] = validation;
    if (json_)
      return emit("validation",
                  {{"step", step}, {"loss", loss}, {"accuracy", accuracy ? Json(*accuracy) : Json(nullptr)}});
    say(fmt::format("step {}: validation loss {:.4g}{}", step, loss,
                    accuracy ? fmt::format(", accuracy {:.2f}%", 100 * *accuracy) : ""));
  }

  bool should_stop() override { return interrupted != 0; }

  void finished(const std::string& output) {
    if (json_) return emit("done", {{"output", output}, {"peak_bytes", peak_resident_bytes()}});
    const std::string loss = last_ ? fmt::format("step {}: loss {:.4g}; ", last_->step, last_->loss) : "";
    say(fmt::format("{}peak memory {}; wrote {}", loss,
                    format_bytes(static_cast<double>(peak_resident_bytes())), printable(output)));
  }

 private:
  void emit(const char* event, const Json& fields) const {
    if (is_silent_) return;
    Json line{{"version", kReportVersion}, {"event", event}};
    line.update(fields);
    fmt::print("{}\n", line.dump(-1, ' ', true, Json::error_handler_t::replace));
    std::fflush(stdout);
  }

  void say(const std::string& line) {
    clear_bar();
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  void draw_bar(const train::Progress& progress) {
    constexpr int kWidth = 16;
    const auto filled =
        static_cast<int>(kWidth * static_cast<double>(progress.step) / static_cast<double>(progress.steps));
    const auto left = static_cast<int64_t>(progress.seconds_left);
    // Wrapping is off meanwhile, or a narrow terminal would gain a line each time.
    fmt::print(
        stderr,
        "\r\x1b[?7l[{:=<{}}{: <{}}] {}/{}  loss {:.4g}  {:.0f}/s  {}  {}:{:02}:{:02} left\x1b[K\x1b[?7h", "",
        filled, "", kWidth - filled, progress.step, progress.steps, progress.loss,
        progress.examples_per_second, format_bytes(static_cast<double>(peak_resident_bytes())), left / 3600,
        left / 60 % 60, left % 60);
    bar_shown_ = true;
    since_drawn_ = {};
  }

  void clear_bar() {
    if (std::exchange(bar_shown_, false)) std::fputs("\r\x1b[K", stderr);
  }

  const bool json_;
  const bool is_silent_;
  bool bar_shown_ = false;
  Stopwatch since_drawn_;
  std::optional<train::Progress> last_;
};

train::Settings settings_of(const Options& options) {
  train::Settings settings = options.training;
  settings.model = options.model;
  settings.output = options.output.value_or("");
  settings.seed = options.seed;
  settings.memory = options.load.memory_limit;
  return settings;
}

// Without data, --dim gives the sizes. That of the first axis is the batch.
std::vector<Type> rows_from_dims(const Options& options, const nn::OnnxModule& model,
                                 train::Settings& settings) {
  std::vector<Type> rows;
  const NamedTensors inputs = bind_inputs(options, model.inputs());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, x] = inputs[i];
    require(x.rank() > 0 && x.shape().without(0).is_static(),
            "input {} has the shape {}; give its sizes with --dim, or give --data", quote(name), x.shape());
    if (x.extent(0) != model.inputs()[i].shape[0]) settings.batch = std::max<int64_t>(x.size(0), 1);
    rows.push_back({x.dtype(), x.shape().without(0)});
  }
  return rows;
}

struct Scaling {
  int64_t bytes_sent;
  double seconds;
  double speed_up;
};

// A ring sends each gradient around twice, in pieces. None of that is assumed to hide behind backward.
Scaling scaling_of(const Options& options, train::Job& job, double batch_seconds) {
  const int ranks = options.training.ranks;
  int64_t bytes = 0;
  for (const train::Learner& learner : job.optimizer().learners()) bytes += learner.value.nbytes();
  const int64_t sent = (Dim(bytes) * 2 * (ranks - 1) / ranks).value();
  const double messages = 2.0 * (ranks - 1) * static_cast<double>(ceil_div(bytes, distributed::kPieceBytes));
  const double seconds =
      static_cast<double>(sent) / static_cast<double>(options.bandwidth) + messages * options.latency;
  const double work =
      batch_seconds * static_cast<double>(ceil_div(job.pacing().rank_rows, job.pacing().batch_rows));
  return {sent, seconds, ranks * work / (work + seconds)};
}

}  // namespace

std::string fine_tune(const Options& options) {
  distributed::init(options.timeout);
  const ThreadLimit limit(options.load.threads);
  train::Settings settings = settings_of(options);
  settings.ranks = distributed::get_world_size();
  settings.rank = distributed::get_rank();
  protect_inputs(options, settings.output);
  protect_inputs(options, train::checkpoint_path(settings));
  catch_interruptions();
  Display display(options.json, settings.rank > 0);
  train::fine_tune(settings, display);
  display.finished(settings.output);
  return {};
}

std::string training_cost(const Options& options) {
  const ThreadLimit limit(options.load.threads);
  train::Settings settings = settings_of(options);
  nn::OnnxModule model(settings.model, settings.freeze);
  const auto open = [&](const std::string& path) {
    return path.empty() ? std::nullopt : std::optional(train::Dataset(path, train::column_names(model)));
  };
  const std::optional<train::Dataset> data = open(settings.data);
  const std::optional<train::Dataset> held_out = open(settings.validation);
  const train::Objective objective(
      model, settings.loss,
      data ? train::row_types(*data, model.inputs().size() + 1) : rows_from_dims(options, model, settings));
  train::Job job(settings, model, objective,
                 data ? data->rows() : (Dim(settings.batch) * settings.accumulate * settings.ranks).value(),
                 held_out ? held_out->rows() : 0,
                 std::max(data ? data->working_bytes() : 2 << 20, held_out ? held_out->working_bytes() : 0));
  job.require_fit();

  const auto [report, repeated_flops] = job.cost();
  const Scaling scaling = scaling_of(options, job, *report.predicted_seconds);
  if (options.json) {
    Json json = Json::parse(to_json(report));
    json["memory"].update(budget_json(job.budget()));
    json["total"]["recomputed_flops"] = repeated_flops;
    if (settings.ranks > 1) {
      json["scaling"] = {{"ranks", settings.ranks},
                         {"bytes_sent", scaling.bytes_sent},
                         {"communication_seconds", scaling.seconds},
                         {"speed_up", scaling.speed_up}};
    }
    return json_text(json);
  }
  const double repeated_share =
      static_cast<double>(repeated_flops) / std::max(1.0, static_cast<double>(report.total.flops->value()));
  const std::string ranks = settings.ranks == 1
                                ? ""
                                : fmt::format(
                                      "Each of {} ranks sends {} a step, in {} by the model of a ring: "
                                      "{:.2f} times the speed of one rank.\n",
                                      settings.ranks, format_bytes(static_cast<double>(scaling.bytes_sent)),
                                      format_seconds(scaling.seconds), scaling.speed_up);
  return fmt::format(
             "{}\nThe counts and the time are those of one batch of {}, and {:.0f}% of the FLOPs are "
             "recomputation.\nTraining needs at most {}.\n",
             to_string(report), *job.pacing().batch_sizes().rbegin(), 100 * repeated_share,
             to_string(job.budget())) +
         ranks;
}

}  // namespace ebb::cli
