#include "formats/onnx/export/writer.h"

#include "core/check.h"
#include "core/sizes/symbolic.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/movement.h"
#include "formats/onnx/wire/tensors.h"
#include "ops/device.h"

namespace ebb::onnx_export {
namespace {

constexpr int64_t kIrVersion = 9;
constexpr int64_t kOpset = 19;
// Protobuf's limit, less room for the model's own fields.
constexpr int64_t kMaxModelBytes = INT32_MAX - 1024;

void declare(onnx::Encoding& graph, onnx::GraphField field, const std::string& name, const Tensor& x) {
  graph.add_message(field, onnx::encode_value_info(name, onnx::type_code(x.dtype()), x.shape()));
}

}  // namespace

Writer::Writer(const Graph& graph, const NamedTensors& named) : graph_(graph) {
  for (const auto& [name, x] : graph.inputs) {
    define(x, unique(name, x.dtype()));
    declare(encoded_, onnx::kGraphInput, name, x);
  }
  for (const auto& [name, x] : graph.outputs) names_.take(name);
  for (const auto& [name, x] : named) {
    if (x.has_data()) wishes_.emplace(identity_of(x), name);
  }
}

Writer::Identity Writer::identity_of(const Tensor& x) {
  Identity identity{reinterpret_cast<intptr_t>(x.bytes()), static_cast<int64_t>(x.dtype())};
  identity.insert(identity.end(), x.sizes().begin(), x.sizes().end());
  identity.insert(identity.end(), x.strides().begin(), x.strides().end());
  return identity;
}

Name Writer::unique(std::string_view wish, DType dtype) {
  Name name = names_.take_like(Name(wish));
  dtypes_[name] = dtype;
  return name;
}

void Writer::write_node(std::string_view type, List<Name> inputs, List<Name> outputs,
                        AttributeList attributes) {
  while (!inputs.empty() && inputs.back().empty()) inputs = inputs.first(inputs.size() - 1);
  for (const Name& input : inputs) {
    if (unwritten_casts_.erase(input) > 0)
      write_node("Cast", {wide_.at(input)}, {input}, {{"to", onnx::type_code(dtypes_.at(input))}});
  }
  const std::string name = label_.empty() ? outputs[0] : label_ + "/" + outputs[0];
  encoded_.add_message(onnx::kGraphNode, onnx::encode_node(name, type, inputs, outputs, attributes));
}

Names Writer::add_many(std::string_view type, size_t outputs, List<Name> inputs, AttributeList attributes) {
  const Name& first = inputs[type == "Where" ? 1 : 0];
  const DType operand = dtypes_.at(first);
  const DType working = working_dtype(type, operand);
  Names in(inputs.begin(), inputs.end());
  for (Name& x : in) {
    if (working != operand && !x.empty() && dtypes_.at(x) == operand) x = widened(x, working);
  }
  Names out(outputs);
  for (size_t i = 0; i < outputs; ++i) out[i] = unique(type, result_dtype(type, i, working));
  write_node(type, in, out, attributes);
  for (size_t i = 0; i < outputs; ++i) out[i] = narrowed(out[i], result_dtype(type, i, operand));
  return out;
}

Name Writer::cast(const Name& x, DType dtype) {
  Name result = unique("Cast", dtype);
  write_node("Cast", {x}, {result}, {{"to", onnx::type_code(dtype)}});
  return result;
}

Name Writer::widened(const Name& x, DType dtype) {
  if (!is_floating(dtype)) return cast(x, dtype);
  if (!wide_.contains(x)) wide_.emplace(x, cast(x, dtype));
  return wide_.at(x);
}

Name Writer::narrowed(const Name& wide, DType dtype) {
  if (dtypes_.at(wide) == dtype) return wide;
  if (!is_floating(dtype)) return cast(wide, dtype);  // Integers must wrap around at every step.
  Name result = unique("Cast", dtype);
  wide_[result] = wide;
  unwritten_casts_.insert(result);
  return result;
}

Name Writer::add(std::string_view type, List<Name> inputs, AttributeList attributes) {
  return add_many(type, 1, inputs, attributes)[0];
}

Name Writer::store(const Tensor& x, std::string_view wish) {
  require(encoded_.length() + x.nbytes() <= kMaxModelBytes, "export: the model passes ONNX's limit of 2 GiB");
  Name name = unique(wish, x.dtype());
  onnx::Encoding tensor = onnx::encode_tensor(name, onnx::type_code(x.dtype()), x.sizes());
  encoded_.add_message(onnx::kGraphInitializer,
                       tensor.add_message(onnx::kTensorRawData, onnx::encode_elements(x, x.dtype())));
  return name;
}

Name Writer::small_constant(const Tensor& x) {
  const Tensor dense = readable_on_host(x);
  const char* bytes = reinterpret_cast<const char*>(dense.bytes());
  Name& name = small_constants_[to_string(type_of(x)).append(bytes, bytes + dense.nbytes())];
  if (name.empty()) name = store(x, "constant");
  return name;
}

Name Writer::name_of(const Tensor& x) {
  if (!x) return {};
  if (!x.has_data()) return values_.at(value_of(x));
  const Identity identity = identity_of(x);
  const auto wish = wishes_.find(identity);
  if (wish == wishes_.end() && x.numel() <= kMaxRank) return small_constant(x);
  auto& [held, name] = constants_[identity];
  if (!held) {
    held = x;
    name = store(x, wish == wishes_.end() ? "constant" : wish->second);
  }
  return name;
}

Name Writer::number(double value, DType dtype) { return small_constant(full({}, value, dtype)); }

Name Writer::sizes(const Shape& shape) {
  if (shape.is_static()) {
    const Ints values = shape.values();
    return small_constant(Tensor::of(std::vector(values.begin(), values.end())));
  }
  Names parts;
  for (const Dim& dim : shape) parts.push_back(size(dim));
  return parts.size() == 1 ? parts[0] : add("Concat", parts, {{"axis", 0}});
}

Name Writer::size(const Dim& dim) {
  if (dim.is_static()) return sizes({dim});
  const detail::Digest digest = detail::digest_of(dim);
  if (const auto known = sizes_.find(digest); known != sizes_.end()) return known->second;
  Name sum;
  for (const auto& [coefficient, factors] : detail::terms_of(dim)) {
    Name term = coefficient != 1 || factors.empty() ? size(coefficient) : Name();
    for (const auto& factor : factors)
      term = term.empty() ? size(*factor) : add("Mul", {term, size(*factor)});
    sum = sum.empty() ? term : add("Add", {sum, term});
  }
  return sizes_[digest] = sum;
}

Name Writer::size(const detail::Atom& atom) {
  using enum detail::Atom::Kind;
  if (atom.kind == kSymbol) return symbol(atom.name);
  const Name a = size(atom.args[0]);
  const Name b = size(atom.args[1]);
  switch (atom.kind) {
    case kQuotient: {  // ONNX's Div truncates.
      const bool is_natural = lowest(atom.args[0]) >= 0 && lowest(atom.args[1]) >= 0;
      return add("Div", {is_natural ? a : add("Sub", {a, add("Mod", {a, b})}), b});
    }
    case kRemainder: return add("Mod", {a, b});
    case kMin: return add("Min", {a, b});
    case kMax: return add("Max", {a, b});
    case kLess: return cast(add("Less", {a, b}), DType::kInt64);
    case kEqual: return cast(add("Equal", {a, b}), DType::kInt64);
    case kChoice: return add("Where", {cast(a, DType::kBool), b, size(atom.args[2])});
    default: return add("Where", {add("Equal", {a, size(1)}), b, a});  // kBroadcast
  }
}

Name Writer::symbol(const std::string& name) {
  if (const auto known = symbols_.find(name); known != symbols_.end()) return known->second;
  for (const auto& [input, x] : graph_.inputs) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const std::string* own = symbol_name(x.extent(axis));
      if (own && *own == name)
        return symbols_[name] = add("Shape", {input}, {{"start", axis}, {"end", axis + 1}});
    }
  }
  fail("export: the size {} is not that of any input", quote(name));
}

void Writer::finish(const std::string& path) {
  for (const auto& [name, x] : graph_.outputs) {
    write_node("Identity", {name_of(x)}, {name}, {});
    declare(encoded_, onnx::kGraphOutput, name, x);
  }
  onnx::Encoding model;
  model.add_integer(onnx::kModelIrVersion, kIrVersion).add_text(onnx::kModelProducer, "ebb");
  model.add_message(onnx::kModelOpset, onnx::Encoding().add_integer(onnx::kOpsetVersion, kOpset));
  model.add_message(onnx::kModelGraph, encoded_.add_text(onnx::kGraphName, "main"));
  AtomicFile file(path);
  model.write(file);
  file.commit();
}

}  // namespace ebb::onnx_export
