#include "train/tuned_model.h"

#include <cmath>

#include "core/check.h"
#include "core/shuffle.h"
#include "ebb/autograd.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/products.h"
#include "ebb/ops/view.h"
#include "formats/onnx/wire/tensors.h"
#include "formats/stored_array.h"
#include "graph/rewrite.h"
#include "graph/rows/given_spans.h"
#include "ops/apply.h"
#include "ops/device.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/normalization/normalization.h"
#include "ops/products/attention.h"
#include "ops/products/products.h"
#include "ops/spatial/convolution.h"
#include "platform/wildcard.h"
#include "train/checkpoint.h"

namespace ebb::train {
namespace {

constexpr int64_t kBytesWrittenAtOnce = 256 << 10;

std::string left_of(const std::string& matrix) { return matrix + ".lora_left"; }
std::string right_of(const std::string& matrix) { return matrix + ".lora_right"; }

/// A matrix, seen through casts and transpositions.
struct Origin {
  const Value* value;
  bool is_transposed = false;
};

bool casts_or_transposes(const Node& node) {
  return (node.is(kCopy) || node.is(kPermute)) && node.inputs[0].rank() == 2;
}

Origin origin_of(const Tensor& x) {
  const Node* node = producer(x);
  if (!node || !casts_or_transposes(*node)) return {value_of(x)};
  Origin origin = origin_of(node->inputs[0]);
  origin.is_transposed ^= node->is(kPermute) && node->attrs.as<PermuteAttrs>().order[0] == 1;
  return origin;
}

/// For a product x * M, the matrix M.
std::optional<Origin> right_factor_of(const Node& node) {
  if (!node.is(kMatmul) && !node.is(kLinear)) return {};
  Origin origin = origin_of(node.inputs[1]);
  origin.is_transposed ^= node.is(kLinear);
  return origin;
}

/// The values that serve as right factors and as nothing else, so that an adapter changes all of their uses.
/// For each, whether its first use transposes it.
std::map<const Value*, bool> right_factors_in(const Graph& graph) {
  std::map<const Value*, bool> factors;
  std::set<const Value*> others;
  for (const auto& node : graph.nodes) {
    const std::optional<Origin> factor = right_factor_of(*node);
    if (factor) factors.emplace(factor->value, factor->is_transposed);
    for (size_t i = 0; i < node->inputs.size() && !casts_or_transposes(*node); ++i) {
      if (!factor || i != 1) others.insert(origin_of(node->inputs[i]).value);
    }
  }
  std::erase_if(factors, [&](const auto& factor) { return others.contains(factor.first); });
  return factors;
}

bool is_named_by(const std::vector<std::string>& patterns, const onnx::Entry& entry) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    const auto matches = [&](const std::string& name) { return matches_wildcard(pattern, name); };
    return matches(entry.name) || std::ranges::any_of(entry.aliases, matches);
  });
}

/// Float32 numbers that are uniform between -bound and bound.
WeightReader uniform_numbers(double bound, uint64_t seed) {
  return [=](std::span<std::byte> bytes) {
    auto* numbers = reinterpret_cast<float*>(bytes.data());
    for (size_t i = 0; i < bytes.size() / sizeof(float); ++i) {
      const double unit = std::ldexp(static_cast<double>(scrambled(scrambled(seed) + i) >> 11), -53);
      numbers[i] = static_cast<float>((2 * unit - 1) * bound);
    }
  };
}

/// Whether the table's only use is to have its rows looked up by these ids.
bool is_only_looked_up(const Graph& graph, const Tensor& table, const Tensor& ids) {
  const auto reads_table = [&](const Tensor& x) { return value_of(x) == value_of(table); };
  return table && std::ranges::all_of(graph.nodes, [&](const auto& node) {
           if (std::ranges::none_of(node->inputs, reads_table)) return true;
           if (!node->is(kIndexSelect) || node->attrs.template as<AxisAttrs>().axis != 0) return false;
           Tensor index = node->inputs[1];
           while (produced_by(index, kReshape) || produced_by(index, kCopy))
             index = producer(index)->inputs[0];
           return value_of(index) == value_of(ids);
         });
}

}  // namespace

onnx::Selection selection_of(const Settings& settings, bool follows_first_rule) {
  require(settings.lora > 0 || !settings.lora_alpha, "--lora-alpha needs --lora");
  onnx::Selection selection{settings.freeze, settings.train, settings.untie, true, follows_first_rule};
  if (settings.lora > 0) selection.freeze.emplace_back("*");
  return selection;
}

TunedModel::TunedModel(const std::string& path, const Settings& settings, const onnx::Selection& selection)
    : OnnxModule(path, selection) {
  if (settings.lora > 0) add_adapters(settings);
}

void TunedModel::add_adapters(const Settings& settings) {
  adapter_scale_ = lora_alpha(settings) / static_cast<double>(settings.lora);
  const std::map<const Value*, bool> factors = right_factors_in(graph());
  for (const onnx::Entry& entry : entries()) {
    if (entry.verdict != onnx::Verdict::kFrozen || entry.type.shape.rank() != 2) continue;
    const Tensor matrix = input_for(graph(), entry.name);
    const auto factor = matrix ? factors.find(value_of(matrix)) : factors.end();
    if (factor != factors.end() && !is_named_by(settings.freeze, entry))
      add_adapter(entry, factor->second, settings.lora, scrambled(settings.seed) + checksum(0, entry.name));
  }
  require(!adapted_.empty(), "--lora adapts the matrices of linear layers, and the model has none{}",
          settings.freeze.empty() && settings.train.empty() ? "" : " that --freeze and --train leave to it");
  for (Graph* graph : graphs()) use_adapters(*graph);
}

// As in PEFT, the factor that meets the input starts at random and the other at zero, so the sum starts as W.
void TunedModel::add_adapter(const onnx::Entry& entry, bool is_transposed, int64_t rank, uint64_t seed) {
  const Ints sizes = entry.type.shape.values();
  const WeightReader random = uniform_numbers(1 / std::sqrt(sizes[is_transposed ? 1 : 0]), seed);
  const WeightReader zero = [](std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0}); };
  add_member(left_of(entry.name), {DType::kFloat32, {sizes[0], rank}}, is_transposed ? zero : random, true);
  add_member(right_of(entry.name), {DType::kFloat32, {rank, sizes[1]}}, is_transposed ? random : zero, true);
  adapted_.insert(entry.name);
}

void TunedModel::use_adapters(Graph& graph) {
  const NoGrad no_grad;
  std::map<const Value*, std::pair<Tensor, Tensor>> adapters;
  for (const std::string& name : adapted_) {
    if (const Tensor matrix = input_for(graph, name))
      adapters[value_of(matrix)] = {new_input_for(graph, left_of(name)),
                                    new_input_for(graph, right_of(name))};
  }
  rewrite(graph, [&](const Node& node) -> Tensors {
    const std::optional<Origin> factor = right_factor_of(node);
    if (!factor || !adapters.contains(factor->value)) return {};
    const auto& [left, right] = adapters[factor->value];
    const Tensor down = factor->is_transposed ? transpose(right, 0, 1) : left;
    const Tensor up = factor->is_transposed ? transpose(left, 0, 1) : right;
    const Tensor& x = node.inputs[0];
    const Tensor change = matmul(matmul(ebb::to(x, DType::kFloat32), down) * adapter_scale_, up);
    return {ebb::apply(*node.op, node.inputs, node.attrs) + ebb::to(change, x.dtype())};
  });
}

onnx::Encoding TunedModel::merged(const onnx::Entry& entry, bool is_transposed) const {
  const auto write = [this, &entry, is_transposed](AtomicFile& file) {
    const NoGrad no_grad;
    Tensor matrix = tensor(entry.name), left = tensor(left_of(entry.name)),
           right = tensor(right_of(entry.name));
    if (is_transposed) {
      matrix = transpose(matrix, 0, 1);
      right = transpose(std::exchange(left, transpose(right, 0, 1)), 0, 1);
    }
    const int64_t band = std::max<int64_t>(1, kBytesWrittenAtOnce / (4 * matrix.size(1)));
    for (int64_t first = 0; first < matrix.size(0); first += band) {
      const auto rows = [&](const Tensor& x) {
        return narrow(x, 0, first, std::min(band, x.size(0) - first));
      };
      onnx::encode_elements(rows(matrix) + matmul(rows(left), right) * adapter_scale_, entry.type.dtype)
          .write(file);
    }
  };
  return {entry.type.shape.numel().value() * item_size(entry.type.dtype), write};
}

void TunedModel::keep_rows(size_t input, const std::vector<int64_t>& ids) {
  for (const onnx::Entry& entry : entries()) {
    if (!entry.is_parameter() || entry.type.shape.rank() != 2 || entry.places.size() != 1) continue;
    const auto looks_it_up = [&](const Graph* graph) {
      return is_only_looked_up(*graph, input_for(*graph, entry.name), graph->inputs[input].second);
    };
    if (!std::ranges::all_of(graphs(), looks_it_up)) continue;
    require(ids.back() < entry.type.shape[0].value(),
            "the tokenizer gives the token {}, but the model's table {} has {} rows; is it this model's "
            "tokenizer?",
            ids.back(), quote(entry.name), entry.type.shape[0]);
    const auto& [proto, is_transposed] = entry.places[0];
    if (!is_transposed && onnx::raw_reader_of(proto, source())) shrink_table(entry, ids);
  }
}

void TunedModel::shrink_table(const onnx::Entry& entry, const std::vector<int64_t>& ids) {
  const std::vector<int64_t>& kept = kept_rows_[entry.name] = ids;
  const int64_t row_bytes = entry.type.shape[1].value() * item_size(entry.type.dtype);
  const PartReader read = onnx::raw_reader_of(entry.places[0].proto, source());
  replace_member(entry.name, entry.type.shape.with(0, std::ssize(kept)),
                 [&kept, row_bytes, read](std::span<std::byte> rows) {
                   for (size_t i = 0; i < kept.size(); ++i)
                     read({kept[i] * row_bytes, row_bytes, 0}, rows.subspan(i * row_bytes, row_bytes));
                 });
  const std::string places = entry.name + ".places";
  const auto number_the_rows = [&kept](std::span<std::byte> bytes) {
    std::ranges::fill(bytes, std::byte{0});
    for (size_t i = 0; i < kept.size(); ++i)
      reinterpret_cast<int32_t*>(bytes.data())[kept[i]] = static_cast<int32_t>(i);
  };
  add_member(places, {DType::kInt32, {entry.type.shape[0]}}, number_the_rows, false);

  const NoGrad no_grad;
  for (Graph* graph : graphs()) {
    const Tensor whole = input_for(*graph, entry.name);
    const Tensor rows = new_input_for(*graph, entry.name), place_of = new_input_for(*graph, places);
    rewrite(*graph, [&](const Node& node) -> Tensors {
      if (!node.is(kIndexSelect) || value_of(node.inputs[0]) != value_of(whole)) return {};
      return {index_select(rows, 0, index_select(place_of, 0, node.inputs[1]))};
    });
  }
}

TunedModel::Packed TunedModel::skip_padding() {
  const NoGrad no_grad;
  size_t packed = 0, wholly_packed = 0;
  // Packing works back from the output, and ends at an operator that mixes positions.
  const auto reads_padding = [](const auto& node) {
    return !node->constant && (node->is(kAttention) || node->is(kConvolution) ||
                               (node->is(kSoftmax) && node->outputs[0].rank() > 2));
  };
  for (Graph* graph : graphs()) {
    const Dim tokens = Tracer::new_symbol();
    const Tensor spans = Tracer(*graph).add_input("spans", {DType::kInt64, {Tracer::new_symbol(), 3}});
    Tracer(*graph).add_input("tokens", {DType::kInt64, {tokens, 0}});
    if (!pack_given_spans(*graph, {inputs().size(), spans, tokens})) continue;
    ++packed;
    if (std::ranges::none_of(graph->nodes, reads_padding)) ++wholly_packed;
  }
  for (Graph* graph : graphs()) graph->inputs.resize(graph->inputs.size() - (packed > 0 ? 0 : 2));
  return packed == 0 ? Packed::kNone : wholly_packed < graphs().size() ? Packed::kSome : Packed::kAll;
}

onnx::Encoding TunedModel::whole_table(const onnx::Entry& entry) const {
  const int64_t rows = entry.type.shape[0].value();
  const int64_t row_bytes = entry.type.shape[1].value() * item_size(entry.type.dtype);
  const auto write = [this, &entry, rows, row_bytes](AtomicFile& file) {
    const PartReader read = onnx::raw_reader_of(entry.places[0].proto, source());
    const std::vector<int64_t>& kept = kept_rows_.at(entry.name);
    const Tensor trained = readable_on_host(tensor(entry.name).detach());
    const int64_t band = std::max<int64_t>(1, kBytesWrittenAtOnce / row_bytes);
    std::vector<std::byte> bytes;
    for (int64_t first = 0, next = 0; first < rows; first += band) {
      bytes.resize(std::min(band, rows - first) * row_bytes);
      read({first * row_bytes, std::ssize(bytes), 0}, bytes);
      for (; next < std::ssize(kept) && kept[next] < first + band; ++next) {
        const Tensor row = ebb::to(select(trained, 0, next), entry.type.dtype);
        std::ranges::copy(bytes_in(row), bytes.begin() + (kept[next] - first) * row_bytes);
      }
      file.write(bytes);
    }
  };
  return {rows * row_bytes, write};
}

onnx::PlannedCopy TunedModel::plan_output(const std::string& path) const {
  return plan_copy(path, [&](const onnx::Entry& entry, const auto& place) -> std::optional<onnx::Encoding> {
    if (adapted_.contains(entry.name)) return merged(entry, place.is_transposed);
    if (kept_rows_.contains(entry.name)) return whole_table(entry);
    return {};
  });
}

}  // namespace ebb::train
