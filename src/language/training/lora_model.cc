#include "language/training/lora_model.h"

#include <cmath>
#include <unordered_set>

#include "core/check.h"
#include "core/shuffle.h"
#include "language/onnx/folder.h"
#include "language/training/planned_passes.h"
#include "language/training/stepped_passes.h"

namespace ebb::language {
namespace {

/// As PEFT starts: A is uniform within 1 / sqrt(inputs), and B is zeros, so the model is unchanged.
void initialize(const LowRank& part, uint64_t key) {
  const double bound = 1 / std::sqrt(static_cast<double>(part.a.size(1)));
  float* const a = part.a.data<float>();
  for (int64_t i = 0; i < part.a.numel(); ++i) {
    const uint64_t bits = scrambled(key + 0x9E3779B97F4A7C15 * static_cast<uint64_t>(i));
    a[i] = static_cast<float>(bound * (static_cast<double>(bits >> 11) * 0x1p-52 - 1));
  }
  std::fill_n(part.b.data<float>(), part.b.numel(), 0.0F);
}

}  // namespace

LoraModel::LoraModel(const std::string& path, const LoraOptions& options) try
    : path_(path), options_(options) {
  // Whatever keeps an ONNX graph from taking many tokens, it can still run as it does in generation.
  try {
    take_whole_texts();
  } catch (const MustRunAsWritten&) {
    take_single_tokens();
  } catch (const Error&) {
    if (!take_single_tokens()) throw;
  }
  for (const LowRank& part : parts_) {
    parameters_.emplace_back(stored_name(part, 'A'), part.a.requires_grad_());
    parameters_.emplace_back(stored_name(part, 'B'), part.b.requires_grad_());
  }
} catch (const Error&) {
  rethrow_within(printable(path));
}

void LoraModel::take_whole_texts() {
  CachedStep step = open_marked_step(path_, {}, info_);
  info_.set_vocabulary(step.graph.outputs[0].second.size(1));
  choose_parts(step.graph);
  passes_ = make_planned_passes(step, parts_);
  packs_ = !step.is_one_text;
  write_extras_ = std::move(step.write_extras);
  for (const auto& [name, x] : std::span(step.graph.inputs).subspan(kBatchExtras))
    extras_.push_back(type_of(x));
}

bool LoraModel::take_single_tokens() {
  passes_ = nullptr;
  std::optional<ExportedStep> step = onnx_folder_token_step(path_, info_);
  if (!step) return false;
  info_.set_vocabulary(step->graph.outputs[0].second.size(-1));
  if (parameters_.empty()) choose_parts(step->graph);
  passes_ = make_stepped_passes(std::move(*step), parts_);
  takes_single_tokens_ = true;
  return true;
}

void LoraModel::choose_parts(const Graph& step) {
  parts_.clear();
  std::vector<Projection> layers;
  std::unordered_set<std::string> seen;
  for (const auto& node : step.nodes) {
    const auto* const projection = node->attrs.find<Projection>();
    if (projection && projection->kind == Projection::kLayer && seen.insert(projection->module).second)
      layers.push_back(*projection);
  }
  require(!layers.empty(), "it has no linear layer to adapt");
  const int64_t rank = options_.rank;
  if (options_.adapter.empty()) {
    const auto breadth = [](const Projection& layer) { return std::min(layer.inputs, layer.outputs); };
    const int64_t most = breadth(std::ranges::max(layers, {}, breadth));
    require(rank >= 1 && rank <= most, "the rank must be from 1 to {} for this model, but is {}", most, rank);
    for (const Projection& layer : layers) {
      parts_.push_back({layer.module, Tensor::allocate(DType::kFloat32, {rank, layer.inputs}),
                        Tensor::allocate(DType::kFloat32, {layer.outputs, rank}),
                        options_.alpha.value_or(2 * rank)});
    }
    return;
  }
  try {
    StoredAdapter stored(options_.adapter);
    for (const Projection& layer : layers) {
      std::optional<LowRank> part = stored.low_rank(layer);
      if (!part) continue;
      require(rank == 0 || rank == part->rank(), "it has the rank {}, and not {}", part->rank(), rank);
      require(options_.alpha.value_or(part->alpha) == part->alpha, "it has the alpha {}, and not {}",
              part->alpha, options_.alpha.value_or(0));
      parts_.push_back(std::move(*part));
    }
    stored.require_all_taken(", or is for its head or embedding, which do not learn");
  } catch (const Error&) {
    rethrow_within(fmt::format("the adapter {}", printable(options_.adapter)));
  }
  covers_all_ = parts_.size() == layers.size();
}

std::vector<Type> LoraModel::batch_types(int64_t rows, int64_t labels) const {
  std::vector<Type> types{{DType::kInt64, {rows}}, {DType::kInt64, {rows, 2}}, {DType::kInt64, {labels}}};
  for (const Type& extra : extras_) types.push_back({extra.dtype, substitute(extra.shape, {{"rows", rows}})});
  types.insert(types.end(), {Type{DType::kInt64, {labels}}, Type{DType::kFloat32, {}}});
  return types;
}

bool LoraModel::load(int64_t bytes, int64_t most_bytes) {
  passes_->load(bytes, most_bytes);
  for (size_t i = 0; options_.adapter.empty() && i < parts_.size(); ++i)
    initialize(parts_[i], scrambled(scrambled(options_.seed) + i));
  if (packs_ || takes_single_tokens_ || is_causal()) return true;
  take_single_tokens();
  return false;
}

// Generation gives such a graph one token at a time, so it works even if the export has lost its causal mask.
bool LoraModel::is_causal() {
  constexpr double kRounding = 1e-5;
  const auto first_loss = [&](int64_t later) {
    const auto id = [&](int64_t share) { return static_cast<Token>(info_.vocabulary * share / 4); };
    const Example example{{id(0), id(1), id(later), id(0)}, {false, true, false, false}};
    return passes_->score(batch_of({&example, 1}, 1)).item<double>();
  };
  const double one = first_loss(2), other = first_loss(3);
  return !(std::abs(one - other) > kRounding * (1 + one));
}

int64_t LoraModel::batch_bytes(int64_t rows) const {
  int64_t bytes = 0;
  for (const Type& type : batch_types(rows, rows)) bytes += dense_bytes(type.dtype, type.shape.values());
  return bytes;
}

Tensors LoraModel::batch_of(std::span<const Example> examples, double weight) const {
  int64_t rows = 0, labels = 0;
  for (const Example& example : examples) {
    rows += example.rows();
    labels += std::count(example.is_label.begin() + 1, example.is_label.end(), true);
  }
  Tensors batch;
  for (Type& type : batch_types(rows, labels)) batch.push_back(allocate_tensor(std::move(type)));
  int64_t* next_place = batch[kBatchPlaces].data<int64_t>();
  int64_t* next_wanted = batch[kBatchWanted].data<int64_t>();
  int64_t* next_label = batch[batch.size() - 2].data<int64_t>();
  int64_t row = 0;
  for (const Example& example : examples) {
    const bool is_long = info_.longest_short > 0 && std::ssize(example.ids) > info_.longest_short;
    for (int64_t position = 0; position < example.rows(); ++position, ++row) {
      batch[kBatchIds].data<int64_t>()[row] = example.ids[position];
      *next_place++ = 0;
      *next_place++ = position;
      if (write_extras_) write_extras_(TensorList(batch).subspan(kBatchExtras), row, position, is_long);
      if (!example.is_label[position + 1]) continue;
      *next_wanted++ = row;
      *next_label++ = example.ids[position + 1];
    }
  }
  *batch.back().data<float>() = static_cast<float>(weight / static_cast<double>(labels));
  return batch;
}

void LoraModel::write(const std::string& folder, const std::string& base) const {
  write_adapter(folder, parts_, base, covers_all_);
}

}  // namespace ebb::language
