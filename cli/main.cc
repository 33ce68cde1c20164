#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <cstdio>

#include "commands.h"
#include "core/check.h"
#include "ops/split_squeeze.h"
#include "runtime/report/text.h"

namespace ebb::cli {
namespace {

enum Status : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2 };

using Command = std::string (*)(const Options&);

template <class T>
T parse_integer(std::string_view flag, std::string_view text, T least,
                T most = std::numeric_limits<T>::max()) {
  T value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size() && value >= least && value <= most,
          "{}: expected a whole number from {} to {}, found {}", flag, least, most, quote(text));
  return value;
}

std::pair<std::string, int64_t> parse_dim(const std::string& text) {
  const size_t equals = text.rfind('=');
  require(equals != std::string::npos && equals > 0, "--dim: expected SYMBOL=N, found {}", quote(text));
  return {text.substr(0, equals), parse_integer<int64_t>("--dim", text.substr(equals + 1), 0)};
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "ebb " EBB_VERSION);
    app_.require_subcommand(0, 1);

    CLI::App& running = add_command("run", "Run a model", run);
    add_file(running, "--output", options_.output,
             "Write the outputs to a .npz file, or the only one to .npy");

    add_command("cost", "Say what a model will take, without running it", cost);

    CLI::App& profiling =
        add_command("profile", "Say what each operator took, against the machine's limit", profile);
    add_file(profiling, "--html", options_.html, "Write a page with a roofline, memory over time and tables");
    add_file(profiling, "--trace", options_.trace, "Write a trace that Perfetto opens");
    profiling.add_option("--seconds", options_.seconds, "How long to measure")
        ->check(CLI::Range(0.0, 3600.0));

    add_command("verify", "Compare the optimised graph with the plain one, node by node", verify)
        .add_option("--tolerance", options_.tolerance,
                    "The relative error allowed; by default 1e-4 for float32")
        ->check(CLI::NonNegativeNumber);
  }

  Status execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
      require(command_ != nullptr, "expected a command");
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return kDone;
    } catch (const std::exception& error) {
      fmt::print(stderr, "error: {}\nRun with --help for the usage.\n", printable(error.what()));
      return kWrongUsage;
    }
    const std::string result = command_(options_);
    std::fputs(result.c_str(), stdout);
    require(std::fflush(stdout) == 0 && !std::ferror(stdout), "cannot write to standard output");
    return kDone;
  }

 private:
  CLI::App& add_command(const char* name, const char* description, Command command) {
    CLI::App& app = *app_.add_subcommand(name, description);
    app.callback([this, command] { command_ = command; });
    app.add_option("MODEL", options_.model, "An ONNX file")->required()->type_name("");
    add_value(app, "--input", "NAME=FILE.npy|FILE.npz", "Inputs; without any, seeded ones are made",
              [this](const std::string& text) { options_.inputs.push_back(text); })
        ->take_all();
    add_value(app, "--dim", "SYMBOL=N", "A size that the model leaves open", [this](const std::string& text) {
      options_.dims.push_back(parse_dim(text));
    })->take_all();
    add_value(
        app, "--threads", "N", "By default, as many as there are usable CPUs",
        [this](const std::string& text) { options_.load.threads = parse_integer("--threads", text, 1); });
    add_value(app, "--memory", "SIZE", "Refuse a job that needs more than this, such as 512MiB",
              [this](const std::string& text) { options_.load.memory_limit = parse_bytes(text); });
    add_value(app, "--seed", "N", "For made-up inputs and random operators", [this](const std::string& text) {
      options_.seed = parse_integer<uint64_t>("--seed", text, 0);
    });
    app.add_flag_callback(
        "--no-optimize", [this] { options_.load.optimize = false; }, "Take the graph as written");
    app.add_flag_callback(
        "--no-winograd", [this] { options_.load.winograd = false; }, "Keep to direct convolution");
    app.add_option_function<std::string>(
           "--split", [this](const std::string& mode) { options_.load.split = parse_split_mode(mode); },
           "Make the pieces of splits views or copies")
        ->check(CLI::IsMember({"auto", "view", "copy"}));
    app.add_flag("--json", options_.json, "Print JSON");
    return app;
  }

  static CLI::Option* add_value(CLI::App& app, const char* flag, const char* form, const char* description,
                                const std::function<void(const std::string&)>& take) {
    return app.add_option(flag)->description(description)->type_name(form)->each(take);
  }

  static void add_file(CLI::App& app, const char* flag, std::optional<std::string>& path,
                       const char* description) {
    add_value(app, flag, "FILE", description, [&path](const std::string& text) { path = text; });
  }

  CLI::App app_{"Runs neural networks on CPUs, and says what they cost.", "ebb"};
  Options options_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace ebb::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // Past a limit on file size, fail with a message and clean up.
  try {
    return ebb::cli::Parser().execute(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return ebb::cli::kFailed;
}
