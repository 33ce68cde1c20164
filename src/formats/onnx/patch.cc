#include "formats/onnx/patch.h"

#include <filesystem>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <set>
#include <unordered_map>

#include "core/arithmetic.h"
#include "core/atomic_file.h"
#include "core/check.h"
#include "ebb/ops/movement.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/walk.h"

namespace ebb {
namespace onnx {
namespace {

// Fields of TensorProto.
constexpr uint32_t kRawData = 9;
constexpr uint32_t kExternalData = 13;
constexpr uint32_t kDataLocation = 14;

/// Bytes that are known by their length, and produced only as they are written.
class Rope {
 public:
  Rope() = default;
  Rope(int64_t length, std::function<void(AtomicFile&)> write) : length_(length), pieces_{std::move(write)} {}
  explicit Rope(const std::string& text)
      : Rope(std::ssize(text), [text](AtomicFile& file) { file.write(text); }) {}

  int64_t length() const { return length_; }

  Rope& operator+=(const Rope& more) {
    length_ += more.length_;
    pieces_.insert(pieces_.end(), more.pieces_.begin(), more.pieces_.end());
    return *this;
  }

  void write(AtomicFile& file) const {
    for (const auto& piece : pieces_) piece(file);
  }

 private:
  int64_t length_ = 0;
  std::vector<std::function<void(AtomicFile&)>> pieces_;
};

/// `reader_at` gives a reader of so many bytes, from so far in.
Rope streamed(int64_t length, std::function<ByteReader(int64_t, int64_t)> reader_at) {
  return {length, [length, reader_at = std::move(reader_at)](AtomicFile& file) {
            constexpr int64_t kChunk = 1 << 20;
            std::vector<std::byte> chunk;
            for (int64_t done = 0; done < length; done += kChunk) {
              chunk.resize(static_cast<size_t>(std::min(kChunk, length - done)));
              reader_at(done, std::ssize(chunk))(chunk);
              file.write(chunk);
            }
          }};
}

Rope as_field(uint32_t tag, const Rope& payload) {
  std::string header;
  protozero::add_varint_to_buffer(
      &header, tag << 3 | static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&header, static_cast<uint64_t>(payload.length()));
  Rope field(header);
  return field += payload;
}

Rope external_fields(const std::string& location, int64_t offset, int64_t length) {
  std::string fields;
  protozero::pbf_writer tensor(fields);
  const auto add = [&](const char* key, const std::string& value) {
    protozero::pbf_writer entry(tensor, kExternalData);
    entry.add_string(1, key);
    entry.add_string(2, value);
  };
  add("location", location);
  add("offset", std::to_string(offset));
  add("length", std::to_string(length));
  tensor.add_enum(kDataLocation, 1);
  return Rope(fields);
}

/// Visits the tensors that lie in side files.
void for_each_external(const ModelProto& model, FunctionRef<void(const TensorProto&)> visit) {
  const auto visit_stored = [&](const TensorProto& proto, const std::string&) {
    for (const TensorProto& part : proto.sparse_parts) {
      if (part.external) visit(part);
    }
    if (proto.external) visit(proto);
  };
  std::unordered_set<const FunctionProto*> unlinked;
  for (const TensorProto& proto : model.graph.initializers) visit_stored(proto, proto.name);
  for (const NodeProto& node : model.graph.nodes) for_each_stored(node, unlinked, visit_stored);
  for (const FunctionProto& function : model.functions) {
    for (const NodeProto& node : function.body.nodes) for_each_stored(node, unlinked, visit_stored);
  }
}

class Patcher {
 public:
  Patcher(const Source& source, const NamedTensors& values) : source_(source) {
    const ModelProto model = source.parse();
    for_each_external(model, [&](const TensorProto& proto) { carry_along(proto); });
    std::unordered_map<std::string_view, const TensorProto*> initializers;
    for (const TensorProto& proto : model.graph.initializers) initializers[proto.name] = &proto;
    for (const auto& [name, value] : values) {
      if (!initializers.contains(name)) fail("the model has no initializer {}", quote(name));
      replace(*initializers[name], value);
    }
  }

  void write(const std::string& path, int64_t largest_file) {
    Rope model = rewrite_file();
    std::optional<AtomicFile> side_file;
    if (model.length() > largest_file) {
      side_name_ = path.substr(path.rfind('/') + 1) + ".data";
      model = rewrite_file();
      side_.write(side_file.emplace(path + ".data"));
    }
    AtomicFile file(path);
    model.write(file);
    if (side_file) side_file->commit();
    file.commit();
  }

 private:
  void carry_along(const TensorProto& proto) {
    const auto reader_at = [this, whole = *proto.external](int64_t skip, int64_t length) {
      return source_.reader(ExternalData{whole.location, whole.offset + skip}, length);
    };
    edits_[proto.message.offset] = streamed(raw_length(proto), reader_at);
  }

  void replace(const TensorProto& proto, const Tensor& value) {
    const DType dtype = dtype_from(proto.element_type);
    require(value.sizes() == proto.dims, "initializer {} has shape {}, but its new value {}",
            quote(proto.name), proto.dims, value.shape());
    const auto write = [value, dtype](AtomicFile& file) {
      const ScopedValue no_grad(modes().grad_enabled, false);
      const Tensor dense = contiguous(to(value, dtype));
      file.write({dense.bytes(), static_cast<size_t>(dense.nbytes())});
    };
    edits_[proto.message.offset] = Rope(raw_length(proto), write);
  }

  Rope rewrite_file() {
    Rope result;
    source_.inspect([&](std::span<const std::byte> file, FunctionRef<void()> release_pages) {
      start_ = reinterpret_cast<const char*>(file.data());
      result = rewrite({0, std::ssize(file)}, nullptr, release_pages);
    });
    return result;
  }

  Rope original(int64_t begin, int64_t end) const {
    return streamed(end - begin,
                    [this, begin](int64_t skip, int64_t) { return source_.reader(begin + skip); });
  }

  Rope data_fields(const Rope& elements) {
    constexpr int64_t kPage = 4096;
    if (side_name_.empty() || elements.length() < kPage / 4) return as_field(kRawData, elements);
    side_ += Rope(std::string(static_cast<size_t>(round_up(side_.length(), kPage) - side_.length()), '\0'));
    const int64_t offset = side_.length();
    side_ += elements;
    return external_fields(side_name_, offset, elements.length());
  }

  /// Enters only the fields that contain an edited tensor, so it needs no schema. With `elements` the message
  /// is that tensor, and they take the place of its first field of data.
  Rope rewrite(ByteRange message, const Rope* elements, FunctionRef<void()> release_pages) {
    constexpr Positions kDataFields = positions(kFloatData, kInt32Data, kInt64Data, kDoubleData, kUInt64Data,
                                                kRawData, kExternalData, kDataLocation);
    const bool is_tensor = elements != nullptr;
    Rope result;
    int64_t copied = message.offset;
    protozero::pbf_reader field(start_ + message.offset, static_cast<size_t>(message.length));
    const auto position = [&] { return field.data().data() - start_; };
    for (int64_t begin = copied; field.next(); begin = position()) {
      const uint32_t tag = field.tag();
      int64_t length = 0;
      if (field.wire_type() == protozero::pbf_wire_type::length_delimited) {
        length = static_cast<int64_t>(field.get_view().size());
      } else {
        field.skip();
      }
      const ByteRange payload{position() - length, length};
      const auto edit = edits_.lower_bound(payload.offset);
      if (is_tensor ? !kDataFields.contains(tag) : edit == edits_.end() || edit->first >= position())
        continue;
      if (begin > copied) result += original(copied, begin);
      copied = position();
      if (!is_tensor) {
        result += as_field(
            tag, rewrite(payload, edit->first == payload.offset ? &edit->second : nullptr, release_pages));
      } else if (elements) {
        result += data_fields(*std::exchange(elements, nullptr));
      }
    }
    result += original(copied, message.offset + message.length);
    if (elements) result += data_fields(*elements);
    if (is_tensor) release_pages();
    return result;
  }

  const Source& source_;
  /// The new elements, by where their TensorProto starts.
  std::map<int64_t, Rope> edits_;
  const char* start_ = nullptr;
  std::string side_name_;  ///< Empty while everything goes into one file.
  Rope side_;
};

}  // namespace
}  // namespace onnx

std::vector<std::string> files_of_model(const std::string& path) try {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return {path};  // A pipe can be read only once.
  const fs::path real = fs::canonical(path, error);
  std::set<std::string> files{path};
  onnx::for_each_external(onnx::Source(path).parse(), [&](const onnx::TensorProto& proto) {
    for (fs::path beside : {fs::path(path), real})
      files.insert(beside.replace_filename(proto.external->location).string());
  });
  return {files.begin(), files.end()};
} catch (const Error&) {
  rethrow_within(printable(path));
}

void write_with_initializers(const std::string& source_path, const NamedTensors& values,
                             const std::string& output_path, int64_t largest_file) {
  try {
    const onnx::Source source(source_path);
    onnx::Patcher(source, values).write(output_path, largest_file);
  } catch (const Error&) {
    rethrow_within(fmt::format("copying {}", printable(source_path)));
  } catch (const protozero::exception&) {
    fail("{} changed while it was copied", printable(source_path));
  }
}

}  // namespace ebb
