#include "language/training/stepped_passes.h"

#include "core/allocator.h"
#include "core/check.h"
#include "core/meter.h"
#include "core/threads/parallel.h"
#include "core/units.h"
#include "cpu/adapters/lowering.h"
#include "ebb/autograd.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/normalization.h"
#include "ebb/ops/products.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "language/adapter/projection.h"
#include "ops/movement/copy.h"
#include "ops/spatial/convolution.h"
#include "platform/cancellation.h"
#include "runtime/run/replay.h"

namespace ebb::language {
namespace {

/// Keeps eager tensors within a limit. They come from the heap, so each counts twice, for the holes there.
class HeapMeter final : public Meter {
 public:
  static int64_t counted(int64_t bytes) { return 2 * bytes + kTensorRecordBytes; }

  explicit HeapMeter(int64_t limit) : limit_(limit) {}

  std::shared_ptr<detail::Storage> allocate(int64_t bytes) override {
    struct Held {
      Charge charge;
      std::shared_ptr<detail::Storage> storage;
    };
    const auto held = std::make_shared<Held>(Held{Charge(counted(bytes)), nullptr});
    const ScopedValue<Meter*> unmetered(current_meter(), nullptr);
    held->storage = allocate_storage(bytes);
    return {held, held->storage.get()};
  }
  void take(int64_t bytes) override {
    if (bytes > room()) {
      throw OutOfMemory(
          fmt::format("a token's activations need more than the {} that --memory leaves for them",
                      format_bytes(static_cast<double>(limit_))));
    }
    taken_ += bytes;
  }
  void give_back(int64_t bytes) noexcept override { taken_ -= bytes; }
  int64_t room() override { return limit_ - taken_; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> taken_ = 0;
};

/// Has logits and pasts that the file declares as halves pass in float32, so that no gradient underflows.
void widen_ends(ExportedStep& step) {
  Graph& graph = step.graph;
  const auto unrounded = [](const Tensor& x) {
    const Tensor source = argument_of(x, kCopy);
    return is_half(x.dtype()) && source && source.dtype() == DType::kFloat32 ? source : Tensor();
  };
  if (const Tensor logits = unrounded(graph.outputs[0].second)) graph.outputs[0].second = logits;
  for (size_t i = 0; i < step.pasts.size(); ++i) {
    const auto is_past = [&](const Tensor& x) { return x && same_value(x, step.pasts[i]); };
    const Tensor present = unrounded(graph.outputs[1 + i].second);
    const bool is_only_converted = std::ranges::all_of(graph.nodes, [&](const auto& node) {
      return node->is(kCopy) || std::ranges::none_of(node->inputs, is_past);
    });
    if (!present || !is_only_converted) continue;
    const Tensor wide = Tracer(graph).add_input("past", {DType::kFloat32, step.pasts[i].shape()});
    for (const auto& node : graph.nodes) std::ranges::replace_if(node->inputs, is_past, wide);
    std::erase_if(graph.inputs, [&](const auto& input) { return is_past(input.second); });
    step.pasts[i] = wide;
    graph.outputs[1 + i].second = present;
  }
  remove_dead_code(graph);
}

/// Adds the parameters as the graph's last inputs.
void replace_marks(Graph& graph, std::span<const LowRank> parts) {
  std::map<std::string, LowRank> inputs;
  for (const LowRank& part : parts) {
    const Tensor a = Tracer(graph).add_input(part.module, type_of(part.a));
    inputs[part.module] = {part.module, a, Tracer(graph).add_input(part.module, type_of(part.b)), part.alpha};
  }
  rewrite(graph, [&](const Node& node) -> Tensors {
    if (!node.is(kProjection)) return {};
    const auto& projection = node.attrs.as<Projection>();
    if (!inputs.contains(projection.module)) return {node.inputs[0]};
    const LowRank& part = inputs[projection.module];
    const Tensor reduced = linear(to(node.inputs[1], DType::kFloat32), part.a) * part.scale();
    return {add_low_rank(node.inputs[0], reduced, part.b, projection)};
  });
}

ExportedStep adapted(ExportedStep step, std::span<const LowRank> parts) {
  const ScopedValue tracing(modes(), Modes{.grad_enabled = false});
  widen_ends(step);
  replace_marks(step.graph, parts);
  recognize_composites(step.graph);
  lower_for_eager_gradients(step.graph);
  return step;
}

/// The backward pass takes each token's past from the start of the last cache.
void require_only_grew(const Tensor& past, const Tensor& present) {
  const auto keeps_past = [&] {
    const Tensor kept = narrow(present, 2, 0, past.size(2));
    return all(logical_or(eq(kept, past), isnan(past))).item<bool>();
  };
  require(present.shape() == past.shape().with(2, past.size(2) + 1) && keeps_past(),
          "training needs a cache that only grows by each token, but a token changed one of {} into another "
          "of {}",
          past.shape(), present.shape());
}

class SteppedPasses final : public Passes {
 public:
  SteppedPasses(ExportedStep step, std::span<const LowRank> parts) : step_(adapted(std::move(step), parts)) {
    for (const LowRank& part : parts) parameters_.insert(parameters_.end(), {part.a, part.b});
    for (size_t i = 0; i < step_.pasts.size(); ++i) {
      require(is_floating(step_.pasts[i].dtype()), "its cache is {}, which has no gradient",
              step_.pasts[i].dtype());
      past_numbers_[value_of(step_.pasts[i])] = i;
    }
  }

  const Graph& graph() const override { return step_.graph; }
  const Weights& weights() const override { return weights_; }

  int64_t ample_bytes(int64_t rows) const override { return least_bytes(rows); }

  // One token's results may all be saved, while a few gradients and temporaries come and go. Besides, there
  // are the cache, its gradients before and after the token, and the token's gradients of the parameters
  // beside their sums.
  int64_t least_bytes(int64_t rows) const override {
    constexpr int64_t kScratchBytes = 1 << 20;
    const auto bytes_of = [&](const Tensor& x) {
      return HeapMeter::counted(dense_bytes(x.dtype(), shape_at(x, rows).values()));
    };
    int64_t bytes = 0, largest = 0;
    for (const auto& node : graph().nodes) {
      if (node->constant) continue;
      for (const Tensor& x : node->outputs) {
        bytes += node->op->view ? 0 : bytes_of(x);
        largest = std::max(largest, bytes_of(x));
      }
      if (node->is(kConvolution)) largest = std::max(largest, bytes_of(node->inputs[1]));  // It is packed.
    }
    for (const Tensor& x : step_.pasts) bytes += 3 * bytes_of(x);
    for (const Tensor& x : parameters_) bytes += 2 * bytes_of(x);
    return bytes + 8 * largest + HeapMeter::counted(kScratchBytes * thread_count());
  }

  // That of a token in the middle, whose backward counts as a third forward.
  Plan outline(int64_t /*bytes*/, int64_t rows) override {
    const auto sized = [&](const Tensors& values) {
      Tensors tensors;
      for (const Tensor& x : values)
        tensors.push_back(
            x ? make_tensor(std::make_shared<detail::Storage>(), {x.dtype(), shape_at(x, rows / 2)}) : x);
      return tensors;
    };
    Plan plan;
    for (const bool is_repeat : {false, true, false}) {
      for (const auto& node : graph().nodes) {
        if (node->constant || !node->op->cost || node->op->dynamic) continue;
        const Attributes attrs = node->attrs.map_dims([&](Dim& size) { size = size_at(size, rows / 2); });
        plan.steps.push_back(
            {node.get(), node->op, nullptr, attrs, sized(node->inputs), sized(node->outputs)});
        plan.steps.back().is_repeat = is_repeat;
      }
    }
    return plan;
  }

  void load(int64_t /*bytes*/, int64_t most_bytes) override {
    weights_.load();
    const auto use_weight = [](Tensor& x) {
      if (value_of(x) && value_of(x)->weight) x = Tensor(value_of(x)->weight);
    };
    for (const auto& node : step_.graph.nodes) std::ranges::for_each(node->inputs, use_weight);
    remove_dead_code(step_.graph);
    if (most_bytes > 0) meter_ = std::make_shared<HeapMeter>(most_bytes);
  }

  Tensor score(TensorList batch) override {
    const ScopedValue<Meter*> metered(current_meter(), meter_.get());
    return forward(Text(batch)).loss;
  }

  Tensor train_on(TensorList batch, const ReceiveGradient& receive) override {
    Forward found;
    Tensors gradients;
    {
      const ScopedValue<Meter*> metered(current_meter(), meter_.get());
      const Text text(batch);
      found = forward(text);
      gradients = backward(text, found.cache);
    }
    const NoGrad no_grad;
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i]) receive(i, gradients[i]);
    }
    return found.loss;
  }

 private:
  struct Text {
    explicit Text(TensorList batch)
        : ids(batch[kBatchIds].to_vector<int64_t>()),
          labels(ids.size(), -1),
          weight(batch.back().item<double>()) {
      for (int64_t i = 0; i < batch[kBatchWanted].numel(); ++i)
        labels[batch[kBatchWanted].data<int64_t>()[i]] = batch[batch.size() - 2].data<int64_t>()[i];
    }

    Tensor loss_at(int64_t position, const Tensor& logits) const {
      return select(log_softmax(flatten(to(logits, DType::kFloat32)), 0), 0, labels[position]) * -weight;
    }

    std::vector<int64_t> ids;
    std::vector<int64_t> labels;  ///< -1 where there is none.
    double weight;
  };

  struct Forward {
    Tensor loss;
    Tensors cache;
  };

  /// A size that depends on values counts as 1, as when a token chooses an expert.
  static Dim size_at(const Dim& size, int64_t position) {
    Bindings sizes{{kPastSymbol, position}};
    for_each_symbol(size, [&](const std::string& symbol) { sizes.emplace(symbol, 1); });
    return max_dim(substitute(size, sizes), 0);
  }

  static Shape shape_at(const Tensor& x, int64_t position) {
    Shape shape = x.shape();
    for (Dim& size : shape) size = size_at(size, position);
    return shape;
  }

  /// The logits, and then the presents.
  Tensors run_token(const Text& text, int64_t position, TensorList pasts) const {
    check_cancelled();
    Tensors in;
    for (const auto& [name, x] :
         std::span(graph().inputs).first(graph().inputs.size() - parameters_.size())) {
      const auto past = past_numbers_.find(value_of(x));
      const int64_t value = same_value(x, step_.ids)                            ? text.ids[position]
                            : step_.positions && same_value(x, step_.positions) ? position
                                                                                : 1;  // The mask.
      in.push_back(past != past_numbers_.end() ? pasts[past->second]
                                               : full(shape_at(x, position), value, x.dtype()));
    }
    in.insert(in.end(), parameters_.begin(), parameters_.end());
    Tensors out = replay(graph(), in, {{kPastSymbol, position}});
    require(out[0].numel() == out[0].size(-1), "the logits of one token have the shape {}", out[0].shape());
    return out;
  }

  Forward forward(const Text& text) const {
    const NoGrad no_grad;
    Tensors cache;
    for (const Tensor& x : step_.pasts) cache.push_back(zeros(shape_at(x, 0), x.dtype()));
    double loss = 0;
    for (int64_t position = 0; position < std::ssize(text.ids); ++position) {
      const Tensors out = run_token(text, position, cache);
      if (text.labels[position] >= 0) loss += text.loss_at(position, out[0]).item<double>();
      for (size_t i = 0; i < cache.size(); ++i) require_only_grew(cache[i], out[1 + i]);
      cache.assign(out.begin() + 1, out.end());
    }
    return {full({}, loss), cache};
  }

  /// The gradients of the parameters.
  Tensors backward(const Text& text, const Tensors& cache) const {
    Tensors sums(parameters_.size()), of_presents(cache.size());
    for (int64_t position = std::ssize(text.ids); position-- > 0;) {
      const GradMode recording(true);
      Tensors sources;  // The pasts, and then the parameters.
      for (const Tensor& x : cache) sources.push_back(narrow(x, 2, 0, position).detach().requires_grad_());
      const Tensors out = run_token(text, position, sources);
      sources.insert(sources.end(), parameters_.begin(), parameters_.end());

      Tensors results, seeds;
      const auto add = [&](const Tensor& result, const Tensor& gradient) {
        if (!gradient || !result.requires_grad()) return;
        results.push_back(result);
        seeds.push_back(gradient);
      };
      if (text.labels[position] >= 0) add(text.loss_at(position, out[0]), ones({}));
      for (size_t i = 0; i < cache.size(); ++i) add(out[1 + i], of_presents[i]);
      const Tensors found = results.empty() ? Tensors(sources.size())
                                            : autograd::grad(results, sources, seeds, {.allow_unused = true});

      const NoGrad no_grad;
      std::copy_n(found.begin(), cache.size(), of_presents.begin());
      for (size_t i = 0; i < sums.size(); ++i) {
        const Tensor& part = found[cache.size() + i];
        if (part) add_(sums[i] ? sums[i] : sums[i] = zeros(part.shape()), part);
      }
    }
    return sums;
  }

  ExportedStep step_;
  Weights weights_{step_.graph, cpu_backend()};
  Tensors parameters_;
  std::map<const Value*, size_t> past_numbers_;
  std::shared_ptr<HeapMeter> meter_;  ///< Null without a limit.
};

}  // namespace

std::unique_ptr<Passes> make_stepped_passes(ExportedStep step, std::span<const LowRank> parts) {
  return std::make_unique<SteppedPasses>(std::move(step), parts);
}

}  // namespace ebb::language
