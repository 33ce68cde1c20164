#include "ebb/state.h"

#include <cstring>

#include "core/allocator.h"
#include "core/arithmetic.h"
#include "core/check.h"
#include "core/threads/parallel.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/reduction.h"
#include "graph/rewrite.h"
#include "ops/device.h"
#include "ops/elementwise/bit_cast.h"
#include "ops/movement/concat.h"
#include "ops/movement/copy.h"
#include "platform/float_modes.h"
#include "runtime/run/budget.h"
#include "runtime/run/cache_lengths.h"
#include "runtime/run/model.h"
#include "runtime/run/runner.h"

namespace ebb {
namespace {

Tensor bits_of(const Tensor& floats) {
  return bit_cast(floats, is_half(floats.dtype())             ? DType::kInt16
                          : floats.dtype() == DType::kFloat32 ? DType::kInt32
                                                              : DType::kInt64);
}

// An input of the model, such as past keys, that is fed from one of the outputs of the run before.
struct Cache {
  size_t input;
  size_t output;
  int64_t axis;
  const Node* join;  // The concatenation that makes the output from the input, or null if there is none.
  Tensor buffer = {};

  Tensor first(int64_t length) const {
    return make_view(buffer, buffer.shape().with(axis, length), {buffer.strides()});
  }

  /// Whether the row-major `present` starts with the first `length` positions, bit for bit.
  bool is_continued_by(const Tensor& present, int64_t length) const {
    if (present.size(axis) < length) return false;
    if (join || length == 0 || present.numel() == 0) return true;
    if (device_holding(present)) {
      const Tensor start = make_view(present, first(length).shape(), {present.strides()});
      return all(eq(bits_of(start), bits_of(first(length)))).item<bool>();
    }
    const int64_t position_bytes = buffer.stride(axis) * item_size(buffer.dtype());
    const std::byte* past = buffer.bytes();
    for (int64_t at = 0; at < present.nbytes(); at += present.size(axis) * position_bytes) {
      if (std::memcmp(past, present.bytes() + at, length * position_bytes) != 0) return false;
      past += buffer.size(axis) * position_bytes;
    }
    return true;
  }
};

// "past_key_values.0.key" and "present.0.key" both give ".0.key".
std::optional<std::string_view> stem(std::string_view name, List<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return std::nullopt;
}

std::optional<Cache> cache_of(const Graph& graph, size_t input) {
  const auto& [name, past] = graph.inputs[input];
  if (!is_floating(past.dtype()) || past.rank() < 3) return std::nullopt;
  const auto past_stem = stem(name, {"past_key_values", "past"});
  for (size_t output = 0; output < graph.outputs.size(); ++output) {
    const auto& [output_name, present] = graph.outputs[output];
    const Node* join = produced_by(present, kConcat);
    const int64_t axis = join ? join->attrs.as<AxisAttrs>().axis : past.rank() - 2;
    if (join && same_value(join->inputs[0], past) && !past.extent(axis).is_static())
      return Cache{input, output, axis, join};
    if (past_stem && past_stem == stem(output_name, {"present_key_values", "present"})) {
      return Cache{input, output, past.rank() - 2, nullptr};
    }
  }
  return std::nullopt;
}

}  // namespace

struct State::Impl {
  Impl(Model owner, int64_t positions)
      : model(std::move(owner)),
        program(*model.impl().program),
        capacity(positions),
        is_cached(model.outputs().size()) {
    require(capacity > 0, "the capacity must be positive, found {}", capacity);
    for (size_t input = 0; input < model.inputs().size(); ++input) {
      const std::optional<Cache> cache = cache_of(program.graph(), input);
      if (!cache || is_cached[cache->output]) continue;
      caches.push_back(*cache);
      is_cached[cache->output] = true;
    }
    require(!caches.empty(),
            "the model has no cache: no output continues an input, as \"present.0.key\" does "
            "\"past_key_values.0.key\"");
    lengths = CacheLengths(caches.size());
    const auto is_joined = [](const Cache& cache) { return cache.join != nullptr; };
    grows_in_place = program.phases().size() == 1 && std::all_of(caches.begin(), caches.end(), is_joined);
    if (!grows_in_place) return;
    stage = {.inputs = program.phases()[0].stage.inputs,
             .nodes = program.phases()[0].stage.nodes,
             .backend = &program.backend()};
    for (const Cache& cache : caches) stage.appending.insert(cache.join);
    for (size_t output = 0; output < is_cached.size(); ++output) {
      if (!is_cached[output]) stage.outputs.push_back(program.graph().outputs[output].second);
    }
  }

  // The sizes of the cache, such as its batch, follow from those of the other inputs.
  void allocate(const NamedTensors& given) {
    Bindings sizes;
    for (const auto& [name, x] : given) {
      const Shape& declared = model.inputs()[input_index(model, name)].shape;
      for (int64_t axis = 0; axis < std::min(declared.rank(), x.rank()); ++axis) {
        if (const std::string* symbol = symbol_name(declared[axis])) sizes.emplace(*symbol, x.extent(axis));
      }
    }
    Types types;
    Dim bytes;
    for (const Cache& cache : caches) {
      const auto& [name, dtype, declared] = model.inputs()[cache.input];
      const Shape shape = substitute(declared, sizes).with(cache.axis, capacity);
      require(shape.is_static(), "the cache {} has the shape {}, which the other inputs do not settle",
              quote(name), shape);
      types.push_back({dtype, shape});
      bytes += round_up(dense_bytes(dtype, shape.values()), kAlignment);
    }
    const auto has_type = [](const Cache& cache, const Type& type) {
      return cache.buffer && type_of(cache.buffer) == type;
    };
    if (std::equal(caches.begin(), caches.end(), types.begin(), has_type)) return;
    free_caches();
    const auto memory = program.backend().allocate(bytes.value(), Lifetime::kArena);
    for (size_t i = 0, offset = 0; i < caches.size(); ++i) {
      caches[i].buffer = make_tensor(memory, types[i], {}, static_cast<int64_t>(offset));
      offset += round_up(caches[i].buffer.nbytes(), kAlignment);
    }
  }

  void free_caches() {
    for (Cache& cache : caches) cache.buffer = {};
  }

  int64_t require_room(int64_t wanted) const {
    require(wanted <= capacity, "the cache would hold {} positions, but its capacity is {}", wanted,
            capacity);
    return wanted;
  }

  Tensors run(const NamedTensors& inputs) {
    if (lengths.longest() == 0) allocate(inputs);
    NamedTensors all;
    for (const auto& [name, x] : inputs) {
      const Tensor& dense =
          all.emplace_back(name, x.is_contiguous() ? x : allocate_on(device_holding(x), type_of(x))).second;
      if (!x.is_contiguous()) copy_elements(x, dense);
    }
    for (size_t i = 0; i < caches.size(); ++i)
      all.emplace_back(model.inputs()[caches[i].input].name, caches[i].first(lengths[i]));
    const auto ordered = order_inputs(model, all);
    return grows_in_place ? run_in_place(ordered) : run_and_copy(ordered);
  }

  Tensors run_in_place(TensorList inputs) {
    Bindings bindings;
    program.bind(inputs, bindings);
    Ints grown;
    for (const Cache& cache : caches)
      grown.push_back(require_room(substitute(cache.join->outputs[0].extent(cache.axis), bindings).value()));
    const Charge planning(program.phases()[0].plan_bytes);
    const Plan plan = make_plan(stage, inputs, bindings);
    Tensors outputs;
    std::vector<std::byte*> places;
    for (const Tensor& planned : plan.outputs)
      places.push_back(outputs.emplace_back(plan.backend->allocate_tensor(type_of(planned))).bytes());
    for (size_t i = 0; i < inputs.size(); ++i) plan.inputs[i].impl().storage->data = inputs[i].bytes();
    const auto arena = arena_of(plan.arena_bytes);
    plan.place(arena->data, places);
    run_steps(plan);
    lengths.advance(grown, true);
    return outputs;
  }

  std::shared_ptr<detail::Storage> arena_of(int64_t bytes) {
    // Under a memory limit the budget keeps the freed arena as a spare, where other runs can use it too.
    if (model.impl().budget) return program.backend().allocate(bytes, Lifetime::kArena);
    // With room to spare, since some models' scratch grows a little with every position.
    if (!kept_arena || kept_arena->bytes < bytes)
      kept_arena = program.backend().allocate(2 * bytes, Lifetime::kArena);
    return kept_arena;
  }

  Tensors run_and_copy(TensorList inputs) {
    Tensors all(is_cached.size());
    program.run(inputs, all);
    Ints grown;
    bool only_appended = true;
    for (size_t i = 0; i < caches.size(); ++i) {
      const Cache& cache = caches[i];
      const Tensor& present = all[cache.output];
      grown.push_back(require_room(present.rank() > cache.axis ? present.size(cache.axis) : 0));
      require(type_of(present) == type_of(cache.first(grown[i])),
              "output {} is {}, which does not continue its cache", quote(model.outputs()[cache.output].name),
              to_string(type_of(present)));
      only_appended = only_appended && cache.is_continued_by(present, lengths[i]);
    }
    lengths.advance(grown, only_appended);
    for (size_t i = 0; i < caches.size(); ++i)
      copy_elements(std::exchange(all[caches[i].output], {}), caches[i].first(grown[i]));
    std::erase_if(all, [](const Tensor& x) { return !x; });
    return all;
  }

  Model model;
  const Program& program;
  const int64_t capacity;
  std::vector<Cache> caches;
  CacheLengths lengths;
  std::vector<bool> is_cached;  // By output.
  bool grows_in_place = false;
  Stage stage;
  std::shared_ptr<detail::Storage> kept_arena;
};

State::State(Model model, int64_t capacity) : impl_(std::make_unique<Impl>(std::move(model), capacity)) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

int64_t State::length() const { return impl_->lengths.longest(); }

void State::truncate(int64_t length) { impl_->lengths.truncate(length); }

NamedTensors State::run(const NamedTensors& inputs, const RunOptions& options) {
  Impl& self = *impl_;
  const FloatModes standard;
  const ThreadLimit limit(self.model.impl().threads);
  const ScopedValue cancelled(cancel_check(), options.cancelled ? &options.cancelled : nullptr);
  SmallVector<Tensor, 16> given;
  for (const auto& [name, x] : inputs) given.push_back(x);
  Tensors outputs;
  within_limit(self.model.impl(), given, [&] {
    try {
      outputs = self.run(inputs);
    } catch (...) {
      if (length() == 0) self.free_caches();  // Other runs may need the memory.
      throw;
    }
    for (const Tensor& x : outputs) MemoryBudget::hand_over(x);
  });

  NamedTensors named;
  for (size_t output = 0; output < self.is_cached.size(); ++output) {
    if (!self.is_cached[output]) named.emplace_back(self.model.outputs()[output].name, outputs[named.size()]);
  }
  return named;
}

}  // namespace ebb
