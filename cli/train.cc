#include "chats.h"
#include "commands.h"
#include "core/check.h"
#include "core/threads/parallel.h"
#include "core/units.h"
#include "distributed/world.h"
#include "heads.h"
#include "job.h"
#include "platform/clock.h"
#include "platform/process.h"
#include "python.h"
#include "training.h"

namespace ebb::cli {
namespace {

// Never throws, as fmt::print would: a reader that has gone must not cost the run its checkpoint.
void show(std::FILE* stream, const std::string& text) {
  std::fputs(text.c_str(), stream);
  std::fflush(stream);
}

class Display final : public train::Listener {
 public:
  Display(const PlannedTask& planned, const Options& options, bool is_silent)
      : planned_(planned),
        earlier_peak_bytes_(options.earlier_peak_bytes),
        json_(options.json || is_silent),
        is_silent_(is_silent) {}
  ~Display() override { clear_bar(); }

  void planned() override { json_ ? emit("plan", planned_.plan.json) : show(stdout, planned_.plan.text); }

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
                    {"peak_bytes", peak_bytes()},
                    {"seconds_left", progress.seconds_left}});
    } else if (is_terminal(stderr) && (!bar_shown_ || since_drawn_.seconds() > 0.1)) {
      draw_bar(progress);
    }
  }

  void validated(const train::Validation& validation) override {
    const auto& [step, loss, accuracy, scores] = validation;
    if (planned_.conclusion) conclusion_ = planned_.conclusion(validation);
    if (json_) return emit("validation", {{"step", step}, {"loss", loss}, {"accuracy", or_null(accuracy)}});
    say(fmt::format("step {}: validation loss {:.4g}{}", step, loss,
                    accuracy ? fmt::format(", accuracy {:.2f}%", 100 * *accuracy) : ""));
  }

  bool should_stop() override { return was_interrupted(); }

  void finished(const std::string& output) {
    Json fields{{"output", output}, {"peak_bytes", peak_bytes()}};
    fields.update(conclusion_.json);
    if (json_) return emit("done", fields);
    clear_bar();
    show(stdout, conclusion_.text);
    const std::string loss = last_ ? fmt::format("step {}: loss {:.4g}; ", last_->step, last_->loss) : "";
    say(fmt::format("{}peak memory {}; wrote {}", loss, format_bytes(static_cast<double>(peak_bytes())),
                    printable(output)));
  }

 private:
  int64_t peak_bytes() const { return std::max(peak_resident_bytes(), earlier_peak_bytes_); }

  void emit(const char* event, const Json& fields) const {
    if (is_silent_) return;
    Json line{{"version", kReportVersion}, {"event", event}};
    line.update(fields);
    show(stdout, json_text(line, -1));
  }

  void say(const std::string& line) {
    clear_bar();
    show(stdout, line + '\n');
  }

  void draw_bar(const train::Progress& progress) {
    constexpr int kWidth = 16;
    const auto filled =
        static_cast<int>(kWidth * static_cast<double>(progress.step) / static_cast<double>(progress.steps));
    const auto left = static_cast<int64_t>(progress.seconds_left);
    // Wrapping is off meanwhile, or a narrow terminal would gain a line each time.
    show(stderr,
         fmt::format(
             "\r\x1b[?7l[{:=<{}}{: <{}}] {}/{}  loss {:.4g}  {:.0f}/s  {}  {}:{:02}:{:02} left\x1b[K\x1b[?7h",
             "", filled, "", kWidth - filled, progress.step, progress.steps, progress.loss,
             progress.examples_per_second, format_bytes(static_cast<double>(peak_bytes())), left / 3600,
             left / 60 % 60, left % 60));
    bar_shown_ = true;
    since_drawn_ = {};
  }

  void clear_bar() {
    if (std::exchange(bar_shown_, false)) std::fputs("\r\x1b[K", stderr);
  }

  const PlannedTask& planned_;
  const int64_t earlier_peak_bytes_;
  const bool json_;
  const bool is_silent_;
  bool bar_shown_ = false;
  Stopwatch since_drawn_;
  std::optional<train::Progress> last_;
  Report conclusion_;
};

PlannedTask plan_onnx_task(const Options& options, train::Settings& settings) {
  auto [task, plan, conclusion] = options.prepared.empty() ? PlannedHead{train::make_array_task(settings)}
                                                           : plan_head_task(options, settings);
  const train::Job& job = task->job();
  const bool is_planned = job.obstacle().empty();
  if (!is_planned && settings.rank == 0 && settings.memory == 0)
    show(stderr, fmt::format("note: training without a plan, because of {}\n", job.obstacle()));
  plan.json["memory"] = is_planned ? budget_json(job.budget()) : Json(nullptr);
  plan.json.update(tensors_summary_json(job));
  plan.text += tensors_summary(job);
  if (is_planned) plan.text += fmt::format("memory: at most {}\n", to_string(job.budget()));
  return {std::move(task), plan, conclusion};
}

}  // namespace

void run_training(const Options& options, FunctionRef<PlannedTask(train::Settings&)> plan) {
  distributed::init(options.timeout);
  const ThreadLimit limit(options.load.threads);
  train::Settings settings = settings_of(options);
  settings.ranks = distributed::get_world_size();
  settings.rank = distributed::get_rank();
  require(settings.ranks == 1 || settings.device == Device::kCpu,
          "training on several ranks needs --device cpu");
  allow_most_open_files();  // So that every file in a folder of data can be held open.
  const auto held = hold_inputs(options);
  catch_interruptions();  // A signal asks for a checkpoint.
  const PlannedTask planned = plan(settings);
  Display display(planned, options, settings.rank > 0);
  train::fine_tune(settings, *planned.task, display);
  display.finished(settings.output);
}

std::string fine_tune(const Options& options) {
  run_training(options, [&](train::Settings& settings) {
    return job_of(options) == "chats" ? plan_chat_task(options, settings) : plan_onnx_task(options, settings);
  });
  return {};
}

}  // namespace ebb::cli
