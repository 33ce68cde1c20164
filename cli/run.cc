#include <cmath>

#include "analysis/report/json.h"
#include "commands.h"
#include "composites.h"
#include "core/layout.h"
#include "core/units.h"
#include "core/visit.h"
#include "formats/numpy/npy.h"
#include "job.h"
#include "ops/device.h"
#include "platform/clock.h"
#include "runtime/run/model.h"

namespace ebb::cli {
namespace {

template <class T>
std::string summarise(std::span<const T> values) {
  double low = INFINITY, high = -INFINITY, sum = 0;
  int64_t nans = 0;
  for (const T element : values) {
    const auto value = static_cast<double>(element);
    low = std::min(low, value);
    high = std::max(high, value);
    sum += value;
    nans += std::isnan(value);
  }
  const std::string rest =
      nans > 0 ? fmt::format("{} NaN", nans) : fmt::format("mean {:.6g}", sum / values.size());
  return fmt::format("  min {:.6g}, max {:.6g}, {}\n", low, high, rest);
}

template <class T>
std::string list(std::span<const T> values, size_t per_row) {
  double largest = 0;
  for (const T value : values) largest = std::max(largest, std::abs(static_cast<double>(value)));
  const bool fixed_point = largest >= 0.01 && largest < 1e4;
  std::string text;
  for (size_t i = 0; i < values.size(); ++i) {
    if constexpr (std::is_integral_v<T>) {
      text += fmt::format(" {:>7}", +values[i]);
    } else {
      const auto value = static_cast<double>(values[i]);
      text += fixed_point ? fmt::format(" {:7.4f}", value) : fmt::format(" {:.4g}", value);
    }
    if ((i + 1) % per_row == 0) text += '\n';
  }
  return text;
}

/// The elements of a small row-major tensor, or the range of a large one.
std::string describe(const Tensor& x) {
  constexpr int64_t kMostListed = 128;
  if (x.numel() == 0) return "";
  return visit_dtype(x.dtype(), [&]<class T>() {
    const std::span<const T> values(x.data<T>(), static_cast<size_t>(x.numel()));
    return x.numel() > kMostListed ? summarise(values) : list(values, x.rank() > 0 ? x.size(-1) : 1);
  });
}

/// Anything but a tensor has no sizes.
Json types_json(const NamedTensors& tensors) {
  std::vector<TensorInfo> parts;
  for (const auto& [name, x] : tensors) parts.push_back({name, x.dtype(), x.shape()});
  Json types = Json::array();
  for (const Port& port : ports_of(parts)) {
    const Ints sizes = port.form == Form::kTensor ? parts[port.first].shape.values() : Ints();
    types.push_back({{"name", port.name},
                     {"dtype", type_name(port, parts)},
                     {"shape", std::vector(sizes.begin(), sizes.end())}});
  }
  return types;
}

std::string describe_outputs(const Model& model, const NamedTensors& outputs) {
  Tensors parts;
  for (const auto& [name, x] : outputs) parts.push_back(x);
  std::string text;
  for (const Port& port : ports_of(model.outputs())) {
    const Tensor& x = parts[port.first];
    text += fmt::format("{}: {}{}\n{}", printable(port.name), type_name(port, model.outputs()),
                        port.form == Form::kTensor ? to_string(x.shape()) : "",
                        port.is_plain() ? describe(x) : preview(port.read(parts)));
  }
  return text;
}

}  // namespace

std::string run(const Options& options) {
  const auto held = hold_inputs(options);
  if (options.output) require_not_an_input(*options.output);
  const auto [model, inputs] = load_job(options);
  const double load_seconds = model.impl().load_seconds;
  const bool to_npy = options.output && options.output->ends_with(".npy");
  const size_t arrays = arrays_of(model.outputs()).size();
  require(!to_npy || arrays == 1, "--output: the model has {} outputs, so it needs a .npz file", arrays);

  const Stopwatch running;
  NamedTensors outputs = model.run(inputs);
  for (auto& [name, x] : outputs) x = readable_on_host(x);
  const double run_seconds = running.seconds();
  if (options.output) {
    const NamedTensors saved = to_arrays(outputs, model.outputs());
    const auto is_text = [&](const std::string& name) { return holds_characters(model.outputs(), name); };
    to_npy ? numpy::write_npy(*options.output, saved[0].second, is_text(saved[0].first))
           : numpy::write_npz(*options.output, saved, is_text);
  }

  if (options.json) {
    return json_text({{"version", kReportVersion},
                      {"seeded_inputs", options.inputs.empty()},
                      {"inputs", types_json(inputs)},
                      {"outputs", types_json(outputs)},
                      {"load_seconds", load_seconds},
                      {"run_seconds", run_seconds}});
  }
  return describe_outputs(model, outputs) +
         fmt::format("loaded in {}, ran in {}\n", format_seconds(load_seconds), format_seconds(run_seconds));
}

}  // namespace ebb::cli
