#include "language/training/lora_model.h"

#include <bit>
#include <cmath>
#include <unordered_set>

#include "core/allocator.h"
#include "core/check.h"
#include "core/shuffle.h"
#include "core/threads/parallel.h"
#include "core/units.h"
#include "ebb/autograd.h"
#include "runtime/plan/arena.h"
#include "runtime/plan/placement.h"
#include "runtime/run/runner.h"

namespace ebb::language {
namespace {

// A batch starts as the inputs of a CachedStep do, and ends with the labels and their weight.
enum BatchInput : uint8_t { kBatchIds, kBatchPlaces, kBatchWanted, kBatchExtras };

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

/// A node's steps follow each other, so any that come after a gap compute it again.
void mark_repeats(Plan& plan) {
  std::unordered_set<const Node*> seen;
  const Step* last = nullptr;
  for (Step& step : plan.steps) {
    step.is_repeat = last && last->node == step.node ? last->is_repeat : !seen.insert(step.node).second;
    last = &step;
  }
}

}  // namespace

LoraModel::LoraModel(const std::string& path, const LoraOptions& options)
    : options_(options), graph_(trace(path)) {}

Graph LoraModel::trace(const std::string& path) try {
  CachedStep step = open_marked_step(path, {}, info_);
  packs_ = !step.is_one_text;
  info_.set_vocabulary(step.graph.outputs[0].second.size(1));
  write_extras_ = std::move(step.write_extras);
  choose_parts(step.graph);
  for (const LowRank& part : parts_) {
    parameters_.emplace_back(stored_name(part, 'A'), part.a.requires_grad_());
    parameters_.emplace_back(stored_name(part, 'B'), part.b.requires_grad_());
  }
  return trace_loss(step.graph, parts_, [this](size_t index, const Tensor& x) { (*receive_)(index, x); });
} catch (const Error&) {
  rethrow_within(printable(path));
}

void LoraModel::choose_parts(const Graph& step) {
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
  std::vector<Type> types;
  for (size_t i = 0; i + parameters_.size() < graph_.inputs.size(); ++i) {
    const Tensor& x = graph_.inputs[i].second;
    types.push_back({x.dtype(), substitute(x.shape(), {{"rows", rows}, {"wanted", labels}})});
  }
  return types;
}

// No waves are formed: they would keep tensors alive in ways that depend on the sizes.
Plan LoraModel::plan(std::vector<const Node*> nodes, int64_t rows, int64_t labels) const {
  Stage stage{.nodes = std::move(nodes), .outputs = {graph_.outputs[0].second}};
  for (const auto& [name, x] : graph_.inputs) stage.inputs.push_back(x);
  Tensors layouts;
  for (Type& type : batch_types(rows, labels))
    layouts.push_back(make_tensor(std::make_shared<detail::Storage>(), std::move(type)));
  for (const auto& [name, x] : parameters_) layouts.push_back(x);
  Plan plan = record_steps(stage, layouts, {{"rows", rows}, {"wanted", labels}});
  mark_repeats(plan);
  place_concatenated(plan);
  lay_out_memory(plan);
  return plan;
}

// A smaller pass has smaller tensors, but its kernels may take more scratch, and its arena may have wider
// gaps.
int64_t LoraModel::arena_for(int64_t rows, int64_t level) const {
  constexpr int64_t kScratchBytes = 1 << 20;
  const int64_t bytes = plan(recomputation_.order(level), rows, rows).arena_bytes;
  return bytes + bytes / 8 + kScratchBytes * thread_count();
}

Plan LoraModel::plan_within(int64_t bytes, int64_t rows, int64_t labels) {
  // Similar numbers of rows share a search. Its level is only a start, so it need not be exact.
  const auto similar = static_cast<int64_t>(std::max<uint64_t>(std::bit_floor<uint64_t>(rows) / 16, 1));
  const int64_t highest = recomputation_.highest_level();
  const auto [known, is_new] = levels_.try_emplace({bytes, rows / similar * similar}, 0);
  int64_t& level = known->second;
  const auto plan_at = [&](int64_t tried) { return plan(recomputation_.order(tried), rows, labels); };
  for (;; ++level) {
    if (Plan found = plan_at(level); found.arena_bytes <= bytes) return found;
    require(level < highest, "a pass over {} tokens does not fit the {} that were planned for activations",
            rows, format_bytes(static_cast<double>(bytes)));
    for (int64_t fits = highest; is_new && fits - level > 1;) {
      const int64_t middle = (level + fits) / 2;
      (plan_at(middle).arena_bytes <= bytes ? fits : level) = middle;
    }
  }
}

void LoraModel::load(int64_t arena_bytes) {
  weights_.load();
  for (size_t i = 0; options_.adapter.empty() && i < parts_.size(); ++i)
    initialize(parts_[i], scrambled(scrambled(options_.seed) + i));
  arena_ = allocate_lasting_storage(arena_bytes);
  if (!packs_) require_causal();
}

// Generation gives such a graph one token at a time, so it works even if the export has lost its causal mask.
void LoraModel::require_causal() {
  constexpr double kRounding = 1e-5;
  const auto first_loss = [&](int64_t later) {
    const auto id = [&](int64_t share) { return static_cast<Token>(info_.vocabulary * share / 4); };
    const Example example{{id(0), id(1), id(later), id(0)}, {false, true, false, false}};
    return score(batch_of({&example, 1}, 1)).item<double>();
  };
  const double one = first_loss(2), other = first_loss(3);
  require(
      !(std::abs(one - other) > kRounding * (1 + one)),
      "given several tokens at once, the model's graph lets each see later ones, so it cannot be trained; "
      "export it with its causal mask");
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
      write_extras_(TensorList(batch).subspan(kBatchExtras), row, position, is_long);
      if (!example.is_label[position + 1]) continue;
      *next_wanted++ = row;
      *next_label++ = example.ids[position + 1];
    }
  }
  *batch.back().data<float>() = static_cast<float>(weight / static_cast<double>(labels));
  return batch;
}

Tensor LoraModel::run(const Plan& plan, TensorList batch) const {
  const NoGrad no_grad;
  require(plan.arena_bytes <= arena_->bytes,
          "a pass does not fit the memory that was planned for activations");
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const Tensor& x = i < batch.size() ? batch[i] : parameters_[i - batch.size()].second;
    plan.inputs[i].impl().storage->data = x.bytes();
  }
  Tensor loss = allocate_tensor(type_of(plan.outputs[0]));
  plan.place(arena_->data, {loss.bytes()});
  run_steps(plan);
  return loss;
}

Tensor LoraModel::train_on(TensorList batch, const ReceiveGradient& receive) {
  const ScopedValue receiving(receive_, &receive);
  return run(plan_within(arena_->bytes, batch[kBatchIds].numel(), batch[kBatchWanted].numel()), batch);
}

Tensor LoraModel::score(TensorList batch) {
  return run(plan(recomputation_.forward(), batch[kBatchIds].numel(), batch[kBatchWanted].numel()), batch);
}

void LoraModel::write(const std::string& folder, const std::string& base) const {
  write_adapter(folder, parts_, base, covers_all_);
}

}  // namespace ebb::language
