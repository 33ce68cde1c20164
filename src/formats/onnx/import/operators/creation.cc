#include <atomic>
#include <bit>

#include "formats/onnx/import/ml/composites.h"
#include "formats/onnx/import/operators/common.h"
#include "ops/backend.h"
#include "ops/random/random.h"

namespace ebb::onnx {
namespace {

Items import_constant(const Context& node) {
  require(node.attributes().size() == 1, "expected one attribute, found {}", node.attributes().size());
  const std::string_view name = node.attributes()[0].first;
  if (name == "value_int") return Tensor::of<int64_t>({node.integer(name)}, {});
  if (name == "value_float") return Tensor::of<float>({static_cast<float>(node.real(name))}, {});
  if (name == "value_ints") return tensor_of(node.ints(name));
  if (name == "value_floats") return tensor_of(node.reals(name));
  if (name == "value_string") return {item_of(strings_of({std::string(node.text(name))}, {}))};
  if (name == "value_strings") return {item_of(strings_of(node.texts(name), {std::ssize(node.texts(name))}))};
  return {node.tensor(name)};
}

Items import_constant_of_shape(const Context& node) {
  const Shape shape = node.sizes(0);
  for (const Dim& size : shape) require(!known_less(size, 0), "the shape {} has a negative size", shape);
  const Item value = node.has("value") ? node.tensor("value") : Item(zeros({}));
  return {Item(expand(reshape(value.tensor, {}), shape), value.bits)};
}

/// For integers the length is computed as a Dim, so that it stays an expression in the model's symbolic
/// sizes.
Items import_range(const Context& node) {
  const Tensor start = node.scalar(0);
  const Tensor limit = node.scalar(1);
  const Tensor step = node.scalar(2);
  require_same_dtype("range", {start, limit, step});
  if (is_floating(start.dtype())) {
    const Tensor count = ceil((to(limit, DType::kFloat64) - start) / step);
    return sequence(start, step, max_dim(read_sizes(to(count, DType::kInt64))[0], 0), start.dtype());
  }
  const Dim first = node.size(0);
  const Dim delta = node.size(2);
  require(delta != 0, "the step is zero");
  return sequence(start, step, max_dim(ceil_div(node.size(1) - first, delta), 0), start.dtype());
}

Items import_eye_like(const Context& node) {
  const Tensor& x = node.input(0, 2);
  const Tensor offsets = iota(x.extent(1), 1, 2) - iota(x.extent(0), 0, 2);
  return to(eq(offsets, node.integer("k", 0)), node.dtype("dtype", x.dtype()));
}

struct SeedAttrs {
  double seed;
  std::shared_ptr<uint64_t> draws;
};

void seeded_key_kernel(const Call& call) {
  const auto& attrs = call.attrs.as<SeedAttrs>();
  int64_t* key = call.out[0].data<int64_t>();
  key[0] = std::bit_cast<int64_t>(attrs.seed);
  key[1] = static_cast<int64_t>(std::atomic_ref(*attrs.draws)++);
}

/// Like kRandomKey, from a generator that belongs to one node.
constexpr Operator kSeededKey{
    .name = "seeded_key",
    .shape = [](Operands, const Attributes&) -> Types { return Type{DType::kInt64, {2}}; },
    .cost = traffic,
    .kernel = from_host<seeded_key_kernel>(),
    .pure = false};

/// A node with a seed gives the same series of results after every load.
Tensor draw(const Context& node, RandomAttrs::Distribution distribution, const Shape& shape, DType dtype) {
  const auto seeded_key = [&] {
    const bool is_integer = node.proto().op_type == "Dropout";
    const double seed = is_integer ? static_cast<double>(node.integer("seed")) : node.real("seed");
    return apply(kSeededKey, {}, SeedAttrs{seed, {node.scope().walk.model, &node.proto().draws}});
  };
  require(is_floating(dtype), "expected a floating-point dtype, found {}", dtype);
  return apply(kRandom, {node.has("seed") ? seeded_key() : next_random_key()},
               RandomAttrs{distribution, {dtype, shape}});
}

/// The result's type. Operators whose names end in Like take it from their input, and the others from
/// attributes.
Type random_type(const Context& node) {
  if (node.has_input(0)) return {node.dtype("dtype", node.input(0).dtype()), node.input(0).shape()};
  require(node.has("shape"), "attribute \"shape\" is required");
  return {node.dtype("dtype", DType::kFloat32), node.ints("shape")};
}

Items import_random_uniform(const Context& node) {
  const auto [dtype, shape] = random_type(node);
  const double low = node.real("low", 0);
  return draw(node, RandomAttrs::kUniform, shape, dtype) * (node.real("high", 1) - low) + low;
}

Items import_random_normal(const Context& node) {
  const auto [dtype, shape] = random_type(node);
  return draw(node, RandomAttrs::kNormal, shape, dtype) * node.real("scale", 1) + node.real("mean", 0);
}

Items import_bernoulli(const Context& node) {
  const Tensor p = widened(node.input(0));
  return to(lt(draw(node, RandomAttrs::kUniform, p.shape(), p.dtype()), p), random_type(node).dtype);
}

/// The input holds logarithms of weights.
Items import_multinomial(const Context& node) {
  const Tensor logits = to(node.input(0, 2), DType::kFloat64);
  const Tensor cumulative = cumsum(exp(logits - amax(logits, {1}, true)), 1);
  const Shape shape{logits.extent(0), node.positive("sample_size", 1)};
  const Tensor fractions = 1 - draw(node, RandomAttrs::kUniform, shape, DType::kFloat64);
  return to(searchsorted(cumulative, fractions * narrow(cumulative, 1, -1, 1)),
            node.dtype("dtype", DType::kInt32));
}

/// Before opset 12 there is no training mode, and before opset 10 the mask has the input's dtype.
Items import_dropout(const Context& node) {
  const Tensor& x = node.input(0);
  if (!node.has_input(2) || node.known_int(2) == 0) {
    if (!node.wants(1)) return x;
    return {x, ones(x.shape(), node.opset() < 10 ? x.dtype() : DType::kBool)};
  }
  const double ratio = node.has_input(1) ? node.known_real(1) : 0.5;
  require(ratio >= 0 && ratio < 1, "the ratio is {}; expected at least 0 and less than 1", ratio);
  const Tensor keeps = ge(draw(node, RandomAttrs::kUniform, x.shape(), DType::kFloat32), ratio);
  return {where(keeps, x * (1 / (1 - ratio)), 0), keeps};
}

constexpr Converter kCreationConverters[] = {
    {"Bernoulli", 15, import_bernoulli, 1, "dtype seed", kSeesHalves},
    {"Constant", 1, import_constant, 0,
     "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", 9, import_constant_of_shape, 1, "value"},
    {"Dropout", 7, import_dropout, 1, "ratio"},
    {"Dropout", 12, import_dropout, {1, 3}, "seed", kKeepsRank},
    {"EyeLike", 9, import_eye_like, 1, "dtype k", kSeesHalves},
    {"Multinomial", 7, import_multinomial, 1, "dtype sample_size seed"},
    {"RandomNormal", 1, import_random_normal, 0, "dtype mean scale seed shape"},
    {"RandomNormalLike", 1, import_random_normal, 1, "dtype mean scale seed", kSeesHalves},
    {"RandomUniform", 1, import_random_uniform, 0, "dtype high low seed shape"},
    {"RandomUniformLike", 1, import_random_uniform, 1, "dtype high low seed", kSeesHalves},
    {"Range", 11, import_range, 3, "stash_type"},
};

}  // namespace

Converters creation_converters() { return kCreationConverters; }

}  // namespace ebb::onnx
