#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <cstdio>

#include "commands.h"
#include "core/check.h"
#include "core/layout.h"
#include "core/spelling.h"
#include "core/units.h"
#include "ebb/system.h"
#include "ops/accelerator.h"
#include "platform/process.h"
#include "python.h"
#include "runtime/run/model.h"

namespace ebb::cli {
namespace {

enum Status : uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2 };

using Command = std::string (*)(const Options&);

/// Python parses and runs these.
constexpr std::pair<const char*, const char*> kTextCommands[] = {
    {"generate", "Continue a text with a language model"}, {"chat", "Talk with a language model"}};

/// The flags that are of use only with data that Python prepares.
constexpr const char* kPreparationGroup = "Tables, images and chats";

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

double parse_real(std::string_view flag, std::string_view text, double most) {
  const std::string_view digits = text.substr(text.starts_with('+') ? 1 : 0);
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  require(error == std::errc() && end == digits.data() + digits.size() && std::isfinite(value) && value >= 0,
          "{}: expected a number that is not negative, found {}", flag, quote(text));
  require(value <= most, "{}: expected at most {}, found {}", flag, most, quote(text));
  return value;
}

/// An empty value is usually a shell variable that was never set. CLI11 would take it for zero, or for none.
void refuse_empty_values(const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    const std::string& word = words[i];
    const size_t equals = word.find('=');
    const bool is_empty = equals == std::string::npos ? i + 1 < words.size() && words[i + 1].empty()
                                                      : equals + 1 == word.size();
    if (word.starts_with("--") && is_empty)
      fail("{}: expected a value, found an empty one", word.substr(0, equals));
  }
}

/// What other programs call some flags and values.
std::string_view usual_spelling(std::string_view flag) {
  constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
      {"--learning-rate", "--lr"},  {"--learning_rate", "--lr"},
      {"--bs", "--batch"},          {"--batchsize", "--batch"},
      {"--num-epochs", "--epochs"}, {"--max-steps", "--steps"},
      {"--force", "--overwrite"},   {"gpu", "cuda"}};
  const auto* found =
      std::ranges::find(kSynonyms, flag, &std::pair<std::string_view, std::string_view>::first);
  return found == std::end(kSynonyms) ? flag : found->second;
}

CLI::Validator one_of(const std::vector<std::string>& choices) {
  const std::string listed = CLI::detail::join(choices, ", ");
  const auto check = [=](const std::string& text) {
    if (std::find(choices.begin(), choices.end(), text) != choices.end()) return std::string();
    return fmt::format("expected one of {}; found {}{}", listed, quote(text),
                       did_you_mean(usual_spelling(text), choices));
  };
  return {check, "{" + CLI::detail::join(choices, ",") + "}"};
}

/// The first unknown command or flag, if any. It goes before other complaints, which it has often caused.
std::string unknown_word(const CLI::App& app) {
  std::vector<std::string> flags, commands;
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group().empty()) continue;  // It is hidden.
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) commands.push_back(command->get_name());
  }
  for (const std::string& word : app.remaining()) {
    const std::string flag = word.substr(0, word.find('='));
    if (flag == "--") break;
    if (flag.starts_with('-'))
      return fmt::format("unknown flag {}{}", quote(flag), did_you_mean(usual_spelling(flag), flags));
    if (!commands.empty())
      return fmt::format("unknown command {}{}", quote(word), did_you_mean(word, commands));
  }
  return app.get_subcommands().empty() ? "" : unknown_word(*app.get_subcommands().front());
}

// Tests run every example.
std::string examples(std::initializer_list<const char*> lines) {
  std::string text = "Examples:";
  for (const char* line : lines) text += fmt::format("\n  {}", line);
  return text;
}

void remove_flags(CLI::App& app, std::initializer_list<const char*> flags) {
  for (const char* flag : flags) app.remove_option(app.get_option(flag));
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", [] {
      return fmt::format("ebb {} ({}, {} thread{})", version(), instruction_set(), get_num_threads(),
                         get_num_threads() == 1 ? "" : "s");
    });
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(34);
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_.footer(
        examples({"ebb run model.onnx --input inputs.npz", "ebb help cost"}) +
        "\n\nThe exit status is 0 when done, 1 if the job failed or was refused, and 2 for wrong usage.");

    CLI::App& running = add_command("run", "Run a model", run);
    running.footer(examples({"ebb run model.onnx --input inputs.npz --output outputs.npz",
                             "ebb run model.onnx --input image=image.npy --json",
                             "ebb run model.onnx --dim batch=8 --threads 1"}));
    add_file(running, "--output", options_.output,
             "Write the outputs to a .npz file, or the only one to .npy");
    CLI::Option* text =
        add_for_python(running, "--text", "TEXT", "Print its labels, by a model from `ebb train`");
    for (CLI::Option* option :
         {text, add_for_python(running, "--image", "FILE", "The same for an image")->excludes(text)})
      option->group("Options")->take_all()->excludes("--input", "--dim", "--output");

    CLI::App& costing = add_command("cost", "Say what a model will take, without running it", cost);
    costing.footer(examples({"ebb cost model.onnx", "ebb cost model.onnx --dim batch=8 --json",
                             "ebb cost model.onnx --train --loss cross-entropy --batch 64"}));
    costing.get_option("MODEL")->description("An ONNX file, or a language model's GGUF file or folder");
    CLI::Option* train = add_optional_pattern(costing);
    add_value(
        costing, "--context", "N",
        "For a language model, the tokens of prompt and answer; by default its most",
        [this](const std::string& text) { options_.context = parse_integer<int64_t>("--context", text, 1); })
        ->excludes(train);
    for (CLI::Option* option : add_training_flags(costing)) option->needs(train);
    train->excludes("--precision");
    add_value(costing, "--ranks", "N", "Add what so many MPI ranks would send and gain",
              [this](const std::string& text) {
                options_.training.ranks = parse_integer("--ranks", text, 1, 1 << 20);
              })
        ->needs(train);
    add_value(costing, "--bandwidth", "SIZE", "Between ranks, each second; by default 1.25GB",
              [this](const std::string& text) { options_.bandwidth = parse_bytes(text); })
        ->needs(train);
    add_real(costing, "--latency", options_.latency, "Between ranks, in seconds; by default 50e-6", 60)
        ->needs(train);

    CLI::App& training = add_command("train", "Fine-tune a model, inside a memory budget", fine_tune);
    training.footer(examples(
        {"ebb train model.onnx --data data.npz --loss cross-entropy --output tuned.onnx --memory 512MiB",
         "ebb train model.onnx --data data.npz --loss cross-entropy --output tuned.onnx --epochs 3 "
         "--resume"}));
    training.get_option("MODEL")->description("An ONNX or GGUF file, a folder, or OWNER/NAME on the hub");
    add_training_flags(training);
    add_patterns(training, "--train", options_.training.train,
                 "Train the tensors whose names match, whatever they seem");
    add_real(training, "--timeout", options_.timeout,
             "Under mpirun, the seconds to wait for another rank; by default 600")
        ->check(CLI::PositiveNumber.description(""));
    for (const char* flag : {"--data", "--output"}) training.get_option(flag)->required();
    remove_flags(training, {"--input", "--dim", "--no-optimize", "--no-winograd", "--skip-padding", "--split",
                            "--precision"});

    CLI::App& quantizing = add_command(
        "quantize", "Write a model with int8 weights, and say what error that causes", quantize_file);
    quantizing.footer(examples({"ebb quantize model.onnx --output int8.onnx",
                                "ebb quantize model.onnx --output int8.onnx --data data.npz"}));
    quantizing.add_option("--output", options_.output, "The quantised model")->type_name("FILE")->required();
    quantizing
        .add_option("--data", options_.training.data,
                    "Inputs that fix the ranges of activations; without, each run finds them")
        ->type_name("PATH")
        ->excludes("--input")
        ->excludes("--dim");
    quantizing.add_flag("--signed-weights", options_.signed_weights,
                        "Faster in ONNX Runtime, but less accurate there on x86 without VNNI");
    remove_flags(quantizing, {"--device", "--memory", "--no-optimize", "--no-winograd", "--skip-padding",
                              "--split", "--precision"});

    CLI::App& profiling =
        add_command("profile", "Say what each operator took, against the machine's limit", profile);
    profiling.footer(examples(
        {"ebb profile model.onnx --dim batch=8 --html profile.html", "ebb profile model.onnx --partition"}));
    add_file(profiling, "--html", options_.html, "Write a page with a roofline, memory over time and tables");
    add_file(profiling, "--trace", options_.trace, "Write a trace that Perfetto opens");
    add_real(profiling, "--seconds", options_.seconds, "How long to measure; by default 0.5", 3600);
    profiling
        .add_flag(
            "--partition", options_.reports_partition,
            "Say instead what speed-up the cutting of steps allows on 16 and 64 threads, or on --threads")
        ->excludes("--html", "--trace", "--memory");

    CLI::App& verifying =
        add_command("verify", "Compare the optimised graph with the plain one, node by node", verify);
    verifying.footer(examples({"ebb verify model.onnx --input inputs.npz"}));
    remove_flags(verifying, {"--device", "--no-optimize"});
    add_real(verifying, "--tolerance", options_.tolerance,
             "The relative error allowed; by default 1e-4 for float32");

    add_command("describe", "For the command's Python half", describe_model).group("");

    for (const auto& [name, description] : kTextCommands)
      app_.add_subcommand(name, description)->group("Commands");
  }

  Status execute(std::vector<std::string> words) {
    translate_help(words);
    for (const auto& [name, description] : kTextCommands) {
      if (!words.empty() && words[0] == name) hand_over_to_python("ebb._language.cli", words);
    }
    try {
      parse(words);
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return kDone;
    } catch (const std::exception& error) {
      const std::string unknown = unknown_word(app_);
      const auto chosen = app_.get_subcommands();
      fmt::print(stderr, "error: {}\nRun `ebb {}--help` for the usage.\n",
                 unknown.empty() ? printable(error.what()) : unknown,
                 chosen.empty() ? "" : chosen.front()->get_name() + " ");
      return kWrongUsage;
    }
    backend_for(options_.load.device);  // A missing device is reported before any file is read.
    if (needs_python_) hand_over_to_python("ebb._tuning.cli", request(words));
    const std::string result = command_(options_);
    std::fputs(result.c_str(), stdout);
    require(std::fflush(stdout) == 0 && !std::ferror(stdout), "cannot write to standard output");
    return kDone;
  }

 private:
  /// `ebb help COMMAND` means `ebb COMMAND --help`.
  void translate_help(std::vector<std::string>& words) {
    if (words.empty() || words[0] != "help") return;
    words.erase(words.begin());
    const auto is_asked_about = [&](const CLI::App* command) { return command->get_name() == words[0]; };
    if (words.empty() || !app_.get_subcommands(is_asked_about).empty()) words.emplace_back("--help");
  }

  void parse(const std::vector<std::string>& words) {
    refuse_empty_values(words);
    app_.parse(std::vector(words.rbegin(), words.rend()));
    require(command_ != nullptr, "expected a command");

    // In `ebb cost --train model.onnx` the model has been taken for a pattern.
    std::vector<std::string>& patterns = options_.training.train;
    if (options_.model.empty() && options_.costs_training && !patterns.empty()) {
      options_.model = patterns.front();
      patterns.erase(patterns.begin());
    }
    require(!options_.model.empty(), "MODEL is required");

    require(!options_.reports_partition || options_.load.device == Device::kCpu,
            "--partition needs --device cpu");

    if (!prepared_.empty()) return adopt_preparation(options_, prepared_[0], prepared_[1]);
    const CLI::App& command = *app_.get_subcommands().front();
    if (command_ == run) needs_python_ = command.count("--text") + command.count("--image") > 0;
    if (command_ != fine_tune && !options_.costs_training) return;
    needs_python_ = needs_preparation(options_);
    if (needs_python_) return;
    require(command_ != fine_tune || !options_.training.loss.empty(), "--loss is required for arrays");
    for (const CLI::Option* option : command.get_options()) {
      require(option->get_group() != kPreparationGroup || option->count() == 0,
              "{} needs --data that is a table, a file of chats or a folder of images", option->get_name());
    }
  }

  /// What Python gets: the command, then NAME=VALUE for each value of each flag that was given, and the words
  /// with which to come back.
  std::vector<std::string> request(const std::vector<std::string>& words) const {
    const CLI::App& command = *app_.get_subcommands().front();
    std::vector<std::string> lines{command.get_name(), "program=" + executable_path(),
                                   "model=" + options_.model};
    for (const CLI::Option* option : command.get_options()) {
      if (option->get_lnames().empty() || option->count() == 0) continue;
      const std::string& name = option->get_lnames()[0];
      if (name == "memory") {
        lines.push_back(fmt::format("memory={}", options_.load.memory_limit));
        continue;
      }
      for (const std::string& value : name == "train" ? options_.training.train : option->results())
        lines.push_back(fmt::format("{}={}", name, value));
    }
    for (const std::string& word : words) lines.push_back("words=" + word);
    return lines;
  }

  /// `ebb cost --train` asks for the cost of training, and with a pattern it is also the flag of `ebb train`.
  CLI::Option* add_optional_pattern(CLI::App& costing) {
    costing.get_option("MODEL")->required(false);
    const auto take = [this](const std::vector<std::string>& values) {
      options_.costs_training = true;
      std::ranges::copy_if(values, std::back_inserter(options_.training.train),
                           [](const std::string& value) { return !value.empty(); });
      return true;
    };
    return costing
        .add_option("--train", CLI::callback_t(take),
                    "Say what training it will take, and which tensors will learn")
        ->type_name("[PATTERN]")
        ->expected(0, 1)
        ->take_all();
  }

  CLI::App& add_command(const char* name, const char* description, Command command) {
    CLI::App& app = *app_.add_subcommand(name, description)->group("Commands");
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
    add_choice(app, "--precision", "What products multiply in", {"f32", "bf16", "tf32"},
               [this](const std::string& name) { options_.load.precision = parse_precision(name); });
    add_choice(app, "--device", "Where the model runs; by default cpu", {"cpu", "cuda"},
               [this](const std::string& name) {
                 options_.training.device = options_.load.device = parse_device(name);
               });
    add_value(app, "--memory", "SIZE", "Refuse a job that needs more than this, such as 512MiB",
              [this](const std::string& text) { options_.load.memory_limit = parse_bytes(text); });
    add_value(app, "--seed", "N", "For made-up inputs and random operators", [this](const std::string& text) {
      options_.seed = parse_integer<uint64_t>("--seed", text, 0);
    });
    app.add_flag_callback(
        "--no-optimize", [this] { options_.load.optimize = false; }, "Take the graph as written");
    app.add_flag_callback(
        "--no-winograd", [this] { options_.load.winograd = false; },
        "Keep to direct convolutions and products");
    app.add_flag_callback(
        "--skip-padding", [this] { options_.load.skip_padding = true; },
        "Give zeros at masked positions, and do not compute them");
    add_choice(app, "--split", "Make the pieces of splits views or copies", {"auto", "view", "copy"},
               [this](const std::string& mode) { options_.load.split = parse_split_mode(mode); });
    app.add_flag("--json", options_.json, "Print JSON");
    return app;
  }

  std::vector<CLI::Option*> add_training_flags(CLI::App& app) {
    train::Settings& settings = options_.training;
    const auto add = [&](const char* flag, const char* form, auto& value, const char* description) {
      return app.add_option(flag, value, description)->type_name(form)->group("Training");
    };
    const auto add_count = [&](const char* flag, auto& value, int64_t least, const char* description) {
      const auto take = [&value, flag, least](const std::string& text) {
        value = parse_integer(flag, text, least);
      };
      return add_value(app, flag, "N", description, take)->group("Training");
    };
    const auto add_number = [&](const char* flag, auto& value, const char* description) {
      return add_real(app, flag, value, description)->group("Training");
    };
    CLI::Option* steps = add_count("--steps", settings.steps, 1, "How many updates to make");
    return {
        add("--data", "PATH", settings.data,
            "A table, a file of chats, a folder of images, or arrays of the inputs and `target`"),
        add("--validation", "PATH", settings.validation, "Data to score after each epoch"),
        add("--output", "FILE", options_.output, "The model with its new weights"),
        add("--loss", "NAME", settings.loss,
            "On the first output; for a table, by default what suits its labels")
            ->check(one_of({"cross-entropy", "mse", "bce"})),
        add_count("--class-axis", settings.class_axis, -kMaxRank,
                  "The output's axis of classes, where two could be it"),
        add_count("--batch", settings.batch, 1, "Examples at a time; by default 32"),
        add_count("--accumulate", settings.accumulate, 1, "Batches to each update"),
        steps,
        add_count("--epochs", settings.epochs, 1, "Passes over the data; for arrays, by default 1")
            ->excludes(steps),
        add("--optimizer", "NAME", settings.optimizer, "By default adamw")
            ->check(one_of({"sgd", "adam", "adamw", "adagrad"})),
        add_number("--lr", settings.lr, "The learning rate; for arrays, by default 1e-4"),
        add_number("--weight-decay", settings.weight_decay, "By default 0.01 for adamw, and otherwise 0"),
        add_number("--momentum", settings.momentum, "For sgd"),
        add("--schedule", "NAME", settings.schedule, "How the rate falls")
            ->check(one_of({"constant", "cosine", "linear"})),
        add_count("--warmup", settings.warmup, 0, "Steps over which the rate first rises"),
        add_number("--clip", settings.clip, "Scale gradients down to this joint norm"),
        add_patterns(app, "--freeze", settings.freeze,
                     "Leave alone the weights whose names match, such as 'encoder.*'"),
        add_patterns(app, "--untie", settings.untie,
                     "Let each use of the tied weights whose names match learn apart"),
        add_count("--lora", settings.lora, 1, "Train adapters of this rank in place of the linear layers"),
        add_number("--lora-alpha", settings.lora_alpha,
                   "The adapters' scale times their rank; by default twice the rank"),
        add("--checkpoint", "FILE", settings.checkpoint, "By default the output's name, then .checkpoint"),
        add_count("--checkpoint-every", settings.checkpoint_every, 1,
                  "In steps; by default every ten minutes"),
        app.add_flag("--resume", settings.resume, "Continue from the checkpoint, if there is one")
            ->group("Training"),
        app.add_flag("--overwrite", settings.overwrite, "Start afresh, and replace the checkpoint")
            ->excludes("--resume")
            ->group("Training"),
        add_for_python(app, "--text-column", "NAME", "Twice for pairs of texts")->take_all(),
        add_for_python(app, "--label-column", "NAME", "May be repeated")->take_all(),
        add_for_python(app, "--hold-out", "X", "The share of the data for validation; by default 0.1")
            ->each([](const std::string& text) { parse_real("--hold-out", text, 0.9); })
            ->excludes("--validation"),
        add_count("--max-length", options_.max_length, 1, "Cut longer texts to so many tokens")
            ->group(kPreparationGroup),
        add_for_python(app, "--tokenizer", "FILE", "A tokenizer.json; by default the model's"),
        add("--adapter", "FOLDER", options_.adapter, "For chats, an adapter to go on training")
            ->group(kPreparationGroup),
        add_for_python(app, "--image-size", "N|HxW",
                       "What images are resized to; by default the model's own"),
        add_for_python(app, "--image-mean", "R,G,B", "Subtracted from pixels that run from 0 to 1"),
        add_for_python(app, "--image-std", "R,G,B", "What they are then divided by"),
        app.add_option("--prepared", prepared_)->expected(2)->group(""),
    };
  }

  /// Only Python reads its value.
  static CLI::Option* add_for_python(CLI::App& app, const char* flag, const char* form,
                                     const char* description) {
    return app.add_option(flag)->description(description)->type_name(form)->group(kPreparationGroup);
  }

  static CLI::Option* add_patterns(CLI::App& app, const char* flag, std::vector<std::string>& patterns,
                                   const char* description) {
    return add_value(app, flag, "PATTERN", description,
                     [&patterns](const std::string& text) { patterns.push_back(text); })
        ->take_all()
        ->group("Training");
  }

  template <class Real>
  static CLI::Option* add_real(CLI::App& app, const char* flag, Real& value, const char* description,
                               double most = HUGE_VAL) {
    return add_value(app, flag, "X", description,
                     [&value, flag, most](const std::string& text) { value = parse_real(flag, text, most); });
  }

  static CLI::Option* add_value(CLI::App& app, const char* flag, const char* form, const char* description,
                                const std::function<void(const std::string&)>& take) {
    return app.add_option(flag)->description(description)->type_name(form)->each(take);
  }

  static void add_choice(CLI::App& app, const char* flag, const char* description,
                         const std::vector<std::string>& choices,
                         const std::function<void(const std::string&)>& take) {
    app.add_option_function<std::string>(flag, take, description)->type_name("NAME")->check(one_of(choices));
  }

  static void add_file(CLI::App& app, const char* flag, std::optional<std::string>& path,
                       const char* description) {
    add_value(app, flag, "FILE", description, [&path](const std::string& text) { path = text; });
  }

  CLI::App app_{"Runs neural networks on CPUs, and says what they cost.", "ebb"};
  Options options_;
  Command command_ = nullptr;
  std::vector<std::string> prepared_;
  bool needs_python_ = false;
};

}  // namespace
}  // namespace ebb::cli

int main(int argc, char** argv) {
  ebb::survive_file_size_limit();
  try {
    return ebb::cli::Parser().execute({argv + 1, argv + argc});
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return ebb::cli::kFailed;
}
