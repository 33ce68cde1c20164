#include "formats/onnx/proto.h"

#include <bit>
#include <charconv>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "core/check.h"
#include "core/layout.h"
#include "formats/onnx/limits.h"

namespace ebb::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensor data is read as it lies");

using namespace std::string_view_literals;
using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// protozero only asserts a field's wire type, so every read goes through one of these.

void expect(const Message& field, Wire wire) {
  if (field.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
}

int64_t read_int(Message& field) {
  expect(field, Wire::varint);
  return field.get_int64();
}

std::string_view read_bytes(Message& field) {
  expect(field, Wire::length_delimited);
  const protozero::data_view view = field.get_view();
  return {view.data(), view.size()};
}

Message read_message(Message& field) {
  const std::string_view bytes = read_bytes(field);
  return {bytes.data(), bytes.size()};
}

/// Visits the bits of each number in a repeated field, packed or not. `wire` is that of one number.
void read_numbers(Message& field, Wire wire, FunctionRef<void(uint64_t)> visit) {
  if (field.wire_type() != Wire::length_delimited) {
    expect(field, wire);
    if (wire == Wire::varint) return visit(field.get_uint64());
    return visit(wire == Wire::fixed32 ? field.get_fixed32() : field.get_fixed64());
  }
  if (wire == Wire::varint) {
    for (const uint64_t bits : field.get_packed_uint64()) visit(bits);
  } else if (wire == Wire::fixed32) {
    for (const uint32_t bits : field.get_packed_fixed32()) visit(bits);
  } else {
    for (const uint64_t bits : field.get_packed_fixed64()) visit(bits);
  }
}

Wire wire_of(uint32_t typed_field) {
  if (typed_field == kFloatData) return Wire::fixed32;
  return typed_field == kDoubleData ? Wire::fixed64 : Wire::varint;
}

void read_dims(Message& field, Ints& dims) {
  read_numbers(field, Wire::varint, [&](uint64_t size) {
    require(std::ssize(dims) < kMaxRank, "a tensor has more than {} axes, which is the limit", kMaxRank);
    dims.push_back(static_cast<int64_t>(size));
  });
}

std::string read_domain(Message& field) {
  const std::string_view domain = read_bytes(field);
  return std::string(domain == "ai.onnx" ? "" : domain);
}

void read_external_entry(Message entry, ExternalData& external) {
  std::string_view key;
  std::string_view value;
  while (entry.next()) {
    switch (entry.tag()) {
      case 1: key = read_bytes(entry); break;
      case 2: value = read_bytes(entry); break;
      default: entry.skip();
    }
  }
  if (key == "location") external.location = value;
  if (key != "offset" && key != "length") return;
  int64_t number = -1;
  const char* end = std::from_chars(value.data(), value.data() + value.size(), number).ptr;
  if (number < 0 || end != value.data() + value.size()) {
    fail("the {} of a tensor's external data is {}; expected a count of bytes", key, quote(value));
  }
  if (key == "offset") external.offset = number;
  if (key == "length") external.length = number;
}

AttributeProto::Kind attribute_kind(int64_t code) {
  constexpr int64_t kSparseTensor = 11;
  if (code == kSparseTensor) return AttributeProto::kTensor;
  const bool is_known = code >= AttributeProto::kFloat && code <= AttributeProto::kStrings;
  return is_known ? static_cast<AttributeProto::Kind>(code) : AttributeProto::kOther;
}

/// One function per message. The case labels are the field numbers of onnx.proto.
class Parser {
 public:
  Parser(std::string_view file, FunctionRef<void()> release_pages)
      : file_(file), release_pages_(release_pages) {}

  /// Nothing if there is no graph.
  std::optional<ModelProto> model() {
    ModelProto model;
    bool has_graph = false;
    for (Message field(file_.data(), file_.size()); field.next();) {
      switch (field.tag()) {
        case 7:
          graph(read_message(field), model.graph);
          has_graph = true;
          break;
        case 8: model.opsets.push_back(opset(read_message(field))); break;
        case 25: model.functions.push_back(function(read_message(field))); break;
        default: field.skip();
      }
    }
    return has_graph ? std::optional(std::move(model)) : std::nullopt;
  }

 private:
  /// Messages weigh as several names do.
  static constexpr int64_t kMessage = 4;
  static constexpr int64_t kReleaseEvery = 1 << 20;

  void count(int64_t entries) {
    entries_ += entries;
    require(entries_ <= kMaxEntries, "the model has more than {} entries, which is the limit", kMaxEntries);
  }

  std::string name(Message& field) {
    count(1);
    return std::string(read_bytes(field));
  }

  ByteRange range_of(std::string_view bytes) const {
    return {bytes.data() - file_.data(), std::ssize(bytes)};
  }

  Opset opset(Message field) {
    count(1);
    Opset opset;
    while (field.next()) {
      switch (field.tag()) {
        case 1: opset.domain = read_domain(field); break;
        case 2: opset.version = read_int(field); break;
        default: field.skip();
      }
    }
    return opset;
  }

  FunctionProto function(Message field) {
    count(kMessage);
    FunctionProto function;
    while (field.next()) {
      switch (field.tag()) {
        case 1: function.name = name(field); break;
        case 4: function.body.inputs.push_back({.name = name(field)}); break;
        case 5: function.body.outputs.push_back({.name = name(field)}); break;
        case 7: function.body.nodes.push_back(node(read_message(field))); break;
        case 9: function.opsets.push_back(opset(read_message(field))); break;
        case 10: function.domain = read_domain(field); break;
        case 11: add_attribute(field, function.defaults); break;
        case 13: function.overload = name(field); break;
        default: field.skip();
      }
    }
    require(!function.name.empty(), "a function has no name");
    return function;
  }

  void graph(Message field, GraphProto& graph) {
    require(depth_++ <= kMaxNesting, "subgraphs are nested more than {} deep, which is the limit",
            kMaxNesting);
    while (field.next()) {
      switch (field.tag()) {
        case 1: graph.nodes.push_back(node(read_message(field))); break;
        case 5: graph.initializers.push_back(tensor(read_bytes(field))); break;
        case 11: graph.inputs.push_back(value_info(read_message(field))); break;
        case 12: graph.outputs.push_back(value_info(read_message(field))); break;
        case 15: graph.initializers.push_back(sparse_tensor(read_message(field))); break;
        default: field.skip();
      }
    }
    --depth_;
  }

  NodeProto node(Message field) {
    require(++nodes_ <= kMaxNodes, "the model has more than {} nodes, which is the limit", kMaxNodes);
    NodeProto node;
    while (field.next()) {
      switch (field.tag()) {
        case 1: node.inputs.push_back(name(field)); break;
        case 2: node.outputs.push_back(name(field)); break;
        case 3: node.name = read_bytes(field); break;
        case 4: node.op_type = read_bytes(field); break;
        case 5: add_attribute(field, node.attributes); break;
        case 7: node.domain = read_domain(field); break;
        case 8: node.overload = read_bytes(field); break;
        default: field.skip();
      }
    }
    if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
    if (node.op_type.empty()) fail("node {} names no operator", quote(node.name));
    return node;
  }

  void add_attribute(Message& field, std::vector<AttributeProto>& attributes) {
    require(attributes.size() < kMaxAttributes, "a node has more than {} attributes, which is the limit",
            kMaxAttributes);
    attributes.push_back(attribute(read_message(field)));
  }

  AttributeProto attribute(Message field) {
    count(kMessage);
    AttributeProto attribute;
    const auto add_float = [&](uint64_t bits) {
      attribute.floats.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    };
    const auto add_int = [&](uint64_t bits) { attribute.ints.push_back(static_cast<int64_t>(bits)); };
    while (field.next()) {
      switch (field.tag()) {
        case 1: attribute.name = read_bytes(field); break;
        case 2:
        case 7: read_numbers(field, Wire::fixed32, add_float); break;
        case 3:
        case 8: read_numbers(field, Wire::varint, add_int); break;
        case 4:
        case 9: attribute.strings.push_back(name(field)); break;
        case 5: attribute.tensor = std::make_unique<TensorProto>(tensor(read_bytes(field))); break;
        case 6:
          attribute.graph = std::make_unique<GraphProto>();
          graph(read_message(field), *attribute.graph);
          break;
        case 20: attribute.kind = attribute_kind(read_int(field)); break;
        case 21: attribute.reference = read_bytes(field); break;
        case 22: attribute.tensor = std::make_unique<TensorProto>(sparse_tensor(read_message(field))); break;
        default: field.skip();
      }
    }
    require(!attribute.name.empty(), "an attribute has no name");
    // Writers that follow proto3 leave out a value that is zero or empty.
    if (attribute.kind == AttributeProto::kFloat) attribute.floats.resize(1);
    if (attribute.kind == AttributeProto::kInt) attribute.ints.resize(1);
    if (attribute.kind == AttributeProto::kString) attribute.strings.resize(1);
    return attribute;
  }

  TensorProto tensor(std::string_view bytes) {
    count(kMessage);
    TensorProto tensor{.message = range_of(bytes)};
    ExternalData external;
    bool is_external = false;
    for (Message field(bytes.data(), bytes.size()); field.next();) {
      switch (field.tag()) {
        case 1: read_dims(field, tensor.dims); break;
        case 2: tensor.element_type = read_int(field); break;
        case kFloatData:
        case kInt32Data:
        case kInt64Data:
        case kDoubleData:
        case kUInt64Data: count_typed(field, tensor); break;
        case 8: tensor.name = read_bytes(field); break;
        case 9: tensor.raw = range_of(read_bytes(field)); break;
        case 13: read_external_entry(read_message(field), external); break;
        case 14: is_external = read_int(field) == 1; break;
        default: field.skip();
      }
    }
    if (is_external) tensor.external = std::move(external);
    if (bytes.end() - released_ > kReleaseEvery) {
      released_ = bytes.end();
      release_pages_();
    }
    return tensor;
  }

  /// Packed floats are counted by their length, which leaves their pages untouched.
  static void count_typed(Message& field, TensorProto& tensor) {
    require(tensor.typed_count == 0 || tensor.typed_field == field.tag(),
            "a tensor holds numbers in two typed fields");
    tensor.typed_field = field.tag();
    const Wire wire = wire_of(field.tag());
    if (wire != Wire::varint && field.wire_type() == Wire::length_delimited) {
      tensor.typed_count += std::ssize(read_bytes(field)) / (wire == Wire::fixed32 ? 4 : 8);
    } else {
      read_numbers(field, wire, [&](uint64_t) { ++tensor.typed_count; });
    }
  }

  TensorProto sparse_tensor(Message field) {
    TensorProto sparse;
    sparse.sparse_parts.resize(2);
    count(2 * kMessage);
    while (field.next()) {
      switch (field.tag()) {
        case 1: sparse.sparse_parts[0] = tensor(read_bytes(field)); break;
        case 2: sparse.sparse_parts[1] = tensor(read_bytes(field)); break;
        case 3: read_dims(field, sparse.dims); break;
        default: field.skip();
      }
    }
    sparse.name = sparse.sparse_parts[0].name;
    return sparse;
  }

  ValueInfoProto value_info(Message field) {
    count(kMessage);
    ValueInfoProto info;
    while (field.next()) {
      switch (field.tag()) {
        case 1: info.name = read_bytes(field); break;
        case 2: type(read_message(field), info); break;
        default: field.skip();
      }
    }
    return info;
  }

  void type(Message field, ValueInfoProto& info) {
    while (field.next()) {
      switch (field.tag()) {
        case 1: tensor_type(read_message(field), info); continue;
        case 4: info.kind = "sequence"; break;
        case 5: info.kind = "map"; break;
        case 7: info.kind = "opaque value"; break;
        case 8: info.kind = "sparse tensor"; break;
        case 9: info.kind = "optional"; break;
        default: break;
      }
      field.skip();
    }
  }

  void tensor_type(Message field, ValueInfoProto& info) {
    while (field.next()) {
      switch (field.tag()) {
        case 1: info.element_type = read_int(field); break;
        case 2:
          info.shape.emplace();
          for (Message axes = read_message(field); axes.next(1);) {
            require(std::ssize(*info.shape) < kMaxRank, "a shape has more than {} axes, which is the limit",
                    kMaxRank);
            info.shape->push_back(dimension(read_message(axes)));
          }
          break;
        default: field.skip();
      }
    }
  }

  Dimension dimension(Message field) {
    count(1);
    Dimension dimension;
    while (field.next()) {
      switch (field.tag()) {
        case 1: dimension.size = read_int(field); break;
        case 2: dimension.name = read_bytes(field); break;
        default: field.skip();
      }
    }
    return dimension;
  }

  std::string_view file_;
  FunctionRef<void()> release_pages_;
  const char* released_ = file_.data();
  int64_t entries_ = 0;
  int64_t nodes_ = 0;
  int depth_ = 0;
};

/// What a file is, if it starts as one of those that are mistaken for ONNX models. Otherwise empty.
std::string_view foreign_format(std::string_view file) {
  struct Signature {
    size_t offset;
    std::string_view magic;
    std::string_view format;
  };
  constexpr Signature kSignatures[] = {
      {0, "version https://git-lfs", "a Git LFS pointer (fetch the model with `git lfs pull`)"},
      {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint (convert one with torch.onnx.export)"},
      {0, "\x80\2", "a pickle, such as a PyTorch checkpoint (convert one with torch.onnx.export)"},
      {0, "\x80\3", "a pickle, such as a PyTorch checkpoint (convert one with torch.onnx.export)"},
      {0, "\x80\4", "a pickle, such as a PyTorch checkpoint (convert one with torch.onnx.export)"},
      {0, "\x80\5", "a pickle, such as a PyTorch checkpoint (convert one with torch.onnx.export)"},
      {0, "\x93NUMPY", "a NumPy array"},
      {0, "\x89HDF", "an HDF5 file, such as a Keras model"},
      {0, "\x1f\x8b", "a gzip file (unpack it first)"},
      {0, "GGUF", "a GGUF model"},
      {0, "<!", "an HTML page, perhaps from a failed download"},
      {0, "<html", "an HTML page, perhaps from a failed download"},
      {0, "ir_version", "a model in protobuf's text form (save it as binary)"},
      {4, "ORTM", "a model in ONNX Runtime's own format"},
      {4, "TFL3", "a TensorFlow Lite model"},
      {4, "\0\0\0\0{"sv, "a safetensors file, which holds weights but no graph"},
      {0, "{", "JSON text"},
  };
  if (file.empty()) return "an empty file";
  for (const auto& [offset, magic, format] : kSignatures) {
    if (offset < file.size() && file.substr(offset).starts_with(magic)) return format;
  }
  return {};
}

}  // namespace

ModelProto parse_model(std::span<const std::byte> bytes, FunctionRef<void()> release_pages) {
  const std::string_view file = as_text(bytes);
  constexpr char kIrVersionTag = 8;
  const bool starts_as_model = file.starts_with(kIrVersionTag);
  std::string_view fault = "it holds no graph, so it may be truncated";
  const bool fits = file.size() <= UINT32_MAX;  // protozero keeps only 32 bits of a length.
  try {
    std::optional<ModelProto> model = fits ? Parser(file, release_pages).model() : std::nullopt;
    if (model) return std::move(*model);
  } catch (const protozero::end_of_buffer_exception&) {
    fault = "a field runs past the end, so it is truncated or corrupt";
  } catch (const protozero::exception&) {
    fault = "a field is malformed, so it is corrupt";
  }
  const std::string_view format = foreign_format(file);
  require(format.empty(), "expected an ONNX model, but found {}", format);
  require(fits, "the file has {} bytes, but must be under 4 GiB; larger weights belong in side files",
          file.size());
  require(!starts_as_model, "not a valid ONNX model ({} bytes): {}", file.size(), fault);
  fail("expected an ONNX model, but found {} bytes that start with {}", file.size(),
       quote(file.substr(0, 16)));
}

void decode_typed_field(std::span<const std::byte> message, uint32_t field, size_t width,
                        std::span<std::byte> destination) {
  constexpr const char* kFault = "a tensor's typed field is corrupt, or changed while it was read";
  try {
    for (Message reader(as_text(message).data(), message.size()); reader.next(field);) {
      read_numbers(reader, wire_of(field), [&](uint64_t bits) {
        require(destination.size() >= width, kFault);
        std::memcpy(destination.data(), &bits, width);
        destination = destination.subspan(width);
      });
    }
  } catch (const protozero::exception&) {
    fail(kFault);
  }
  require(destination.empty(), kFault);
}

}  // namespace ebb::onnx
