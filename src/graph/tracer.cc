#include "graph/tracer.h"

#include <atomic>
#include <charconv>

#include "core/meter.h"
#include "graph/tally.h"
#include "ops/backend.h"
#include "ops/execute.h"
#include "ops/movement/concat.h"
#include "ops/rules.h"
#include "ops/sizes.h"

namespace ebb {
namespace {

constexpr std::string_view kInventedPrefix = "unknown#";

uint64_t next_id() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

std::string invent_name() { return fmt::format("{}{}", kInventedPrefix, next_id()); }

Types weight_shape(Operands /*in*/, const Attributes& attrs) { return attrs.as<WeightAttrs>().type; }

void weight_kernel(const Call& call) {
  call.attrs.as<WeightAttrs>().read({call.out[0].bytes(), static_cast<size_t>(call.out[0].nbytes())});
}

bool is_small(const Type& type) {
  if (!type.shape.is_static()) return false;
  return dense_bytes(type.dtype, type.shape.values()) <= kSmallConstant * item_size(type.dtype);
}

Tensors compute_now(const Operator& op, Operands in, const Attributes& attrs) {
  const Results results = execute_now(op, in, attrs);
  for (const Tensor& result : results) {
    const bool is_new = !op.view || result.impl().storage != in[0].impl().storage;
    GraphTally::add(kTensorRecordBytes + (is_new ? result.nbytes() : 0));
    if (is_new) result.impl().storage->folded = true;
  }
  return {results.begin(), results.end()};
}

}  // namespace

constexpr Operator kWeight{
    .name = "weight", .shape = weight_shape, .cost = traffic, .kernel = from_host<weight_kernel>()};

constexpr Operator kReadSizes{.name = "read_sizes",
                              .shape = [](Operands, const Attributes&) { return Types(); },
                              .cost = traffic,
                              .kernel = {.on_devices = true},
                              .dynamic = [](Operands, const Attributes&) { return Tensors(); }};

Shape any_rank() { return {Dim::symbol("...")}; }

uint64_t invention_number(std::string_view symbol) {
  uint64_t number = 0;
  if (symbol.starts_with(kInventedPrefix))
    std::from_chars(symbol.begin() + kInventedPrefix.size(), symbol.end(), number);
  return number;
}

Tracer::Tracer(Graph& graph) : graph_(graph) {
  if (graph.id == 0) graph.id = next_id();
}

Dim Tracer::new_symbol() { return Dim::symbol(invent_name()); }

void Tracer::label(std::string name, std::string kind) {
  name_ = std::move(name);
  kind_ = std::move(kind);
  namesake_ = nullptr;
}

Tensor Tracer::add_input(std::string name, Type type) {
  const Tensor x = new_value(std::move(type));
  value_of(x)->name = name;
  graph_.inputs.emplace_back(std::move(name), x);
  return alias(x);
}

Tensor Tracer::add_weight(std::string name, Type type, WeightReader read, PartReader read_part) {
  Node& node = record(kWeight, {}, WeightAttrs{name, type, std::move(read), std::move(read_part)}, type);
  value_of(node.outputs[0])->name = name;
  node.name = std::move(name);
  node.kind = "initializer";
  return alias(node.outputs[0]);
}

void Tracer::add_output(std::string name, const Tensor& x) {
  require(x.defined(), "the output {} is not a tensor", quote(name));
  const detail::TensorImpl& impl = x.impl();
  require(!is_stale(impl) || (impl.storage && impl.storage == impl.base->storage),
          "the output {} is a view of a tensor that has since been changed in place; take the view again",
          quote(name));
  graph_.outputs.emplace_back(std::move(name), adopt(x));
}

Tensors Tracer::intercept(const Operator& op, Operands in, const Attributes& attrs) {
  const Types types = infer_types(op, in, attrs);
  if (op.pure && !op.dynamic && std::ranges::all_of(types, is_small) && !has_symbols(attrs)) {
    if (std::ranges::all_of(
            in, [](const Tensor& x) { return !x || (x.has_data() && !x.impl().storage->device); })) {
      return compute_now(op, in, attrs);
    }
    if (auto elements = types.size() == 1 ? fold_sizes(op, in, attrs, types[0]) : std::nullopt) {
      return intercept(kSizes, {}, SizesAttrs{types[0].dtype, types[0].shape.values(), std::move(*elements)});
    }
  }
  Tensors outputs = record(op, in, attrs, types).outputs;
  for (Tensor& output : outputs) output = alias(output);
  return outputs;
}

Shape Tracer::read_sizes(const Tensor& x) {
  if (std::optional<Shape> known = known_sizes(x)) return *known;
  require(x.shape().is_static(), "cannot read sizes from a tensor whose own shape, {}, is not fixed",
          x.shape());
  // A concatenation is read input by input, so that the sizes which are known stay known.
  if (const Node* join = producer(x);
      join && join->is(kConcat) && x.rank() == 1 && value_of(x)->graph == graph_.id) {
    const auto is_known = [](const Tensor& piece) { return known_sizes(piece).has_value(); };
    if (std::ranges::any_of(join->inputs, is_known)) {
      Shape sizes;
      for (const Tensor& piece : join->inputs) sizes = sizes.followed_by(read_sizes(piece));
      return sizes;
    }
  }
  constexpr int64_t kMost = 1 << 16;
  require(x.numel() <= kMost, "cannot read {} sizes from one tensor; the limit is {}", x.numel(), kMost);

  Node& node = record(kReadSizes, {x}, {}, {});
  Shape sizes;
  for (int64_t i = 0; i < x.numel(); ++i) {
    const Dim size = signed_symbol(node.defines.emplace_back(invent_name()));
    sizes.push_back(x.dtype() == DType::kBool ? clamp_dim(size, 0, 1) : size);
  }
  if (x.numel() <= kSmallConstant) value_of(node.inputs[0])->elements = sizes;
  return sizes;
}

Tensor Tracer::new_value(Type type) const {
  GraphTally::add(kTensorRecordBytes + int64_t{sizeof(Value)});
  Tensor x = placeholder(std::move(type));
  auto value = std::make_shared<Value>();
  value->graph = graph_.id;
  x.impl().proxy = std::move(value);
  return x;
}

Node& Tracer::record(const Operator& op, Operands in, const Attributes& attrs, const Types& types) {
  GraphTally::add(int64_t{sizeof(Node)} + 2 * std::ssize(name_));
  auto node = std::make_unique<Node>();
  node->op = &op;
  node->attrs = attrs;
  node->name = namesake_ ? namesake_->name : name_;
  node->kind = namesake_ ? namesake_->kind : kind_;
  node->inputs.reserve(in.size());
  for (const Tensor& x : in) node->inputs.push_back(adopt(x));
  node->constant = computable_at_load(*node);
  for (const Type& type : types) {
    Value& value = *value_of(node->outputs.emplace_back(new_value(type)));
    value.producer = node.get();
    value.index = node->outputs.size() - 1;
    if (&op == &kSizes) value.elements = attrs.as<SizesAttrs>().values;
    for (const Dim& dim : type.shape) {
      const std::string* symbol = op.dynamic ? symbol_name(dim) : nullptr;
      if (symbol && invention_number(*symbol) > 0) node->defines.push_back(*symbol);
    }
  }
  return *graph_.nodes.emplace_back(std::move(node));
}

// Returns the graph's own handle to x. An in-place operator may later point the caller's handle elsewhere.
Tensor Tracer::adopt(const Tensor& x) {
  if (!x || x.has_data()) return alias(x);
  const Value* value = value_of(x);
  require(value && (value->graph == graph_.id || is_nested_),
          "a tensor of another trace or vmap is used in this one");
  Tensor own = value->graph == graph_.id ? stable_handle(x) : capture(x);
  ++value_of(own)->uses;
  return own;
}

Tensor Tracer::capture(const Tensor& x) {
  const Value* value = value_of(x);
  if (const auto known = captured_.find(value); known != captured_.end()) return known->second;
  if (is_constant(x)) return copy_constant(x);
  if (value->elements && value->producer && value->producer->is(kSizes)) {
    return captured_[value] = record(kSizes, {}, value->producer->attrs, type_of(x)).outputs[0];
  }
  graph_.captures.push_back(alias(x));
  return captured_[value] = add_input(value->name, type_of(x));
}

// A subgraph gets its own copy of the nodes behind a weight, so that its passes can fold and pack it.
Tensor Tracer::copy_constant(const Tensor& x) {
  const auto is_missing = [&](const Tensor& input) {
    return value_of(input) && !captured_.contains(value_of(input));
  };
  for (std::vector<const Node*> pending{producer(x)}; !pending.empty();) {
    const Node& node = *pending.back();
    if (const auto input = std::ranges::find_if(node.inputs, is_missing); input != node.inputs.end()) {
      pending.push_back(producer(*input));
      continue;
    }
    Node& copy = record(*node.op, node.inputs, node.attrs, infer_types(*node.op, node.inputs, node.attrs));
    copy.name = node.name;
    copy.kind = node.kind;
    for (size_t i = 0; i < copy.outputs.size(); ++i) captured_[value_of(node.outputs[i])] = copy.outputs[i];
    pending.pop_back();
  }
  return captured_.at(value_of(x));
}

}  // namespace ebb
