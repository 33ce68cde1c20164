#include "formats/onnx/metadata.h"

#include <protozero/pbf_reader.hpp>

#include "core/check.h"
#include "formats/onnx/limits.h"

namespace ebb::onnx {
namespace {

using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

constexpr uint32_t text_field(uint32_t number) {
  return protozero::tag_and_type(number, Wire::length_delimited);
}

std::string text_of(Message message, uint32_t number) {
  return message.next(number, Wire::length_delimited) ? message.get_string() : "";
}

std::string name_of(Message graph, FunctionRef<void()> release_pages) {
  for (size_t unread = graph.length(); graph.next(); graph.skip()) {
    if (graph.tag_and_type() == text_field(2)) return graph.get_string();
    if (unread - graph.length() < (1 << 20)) continue;
    release_pages();
    unread = graph.length();
  }
  return "";
}

/// The case labels are the field numbers of ModelProto.
void read(Message field, Metadata& metadata, FunctionRef<void()> release_pages) {
  while (field.next()) {
    switch (field.tag_and_type()) {
      case text_field(2): metadata.producer = field.get_string(); break;
      case text_field(3): metadata.producer_version = field.get_string(); break;
      case protozero::tag_and_type(5, Wire::varint): metadata.version = field.get_int64(); break;
      case text_field(7): metadata.name = name_of(field.get_message(), release_pages); break;
      case text_field(14): {
        require(std::ssize(metadata.properties) < kMaxEntries,
                "the model has more than {} metadata entries, which is the limit", kMaxEntries);
        const Message entry = field.get_message();
        metadata.properties.emplace_back(text_of(entry, 1), text_of(entry, 2));
        break;
      }
      default: field.skip();
    }
  }
}

}  // namespace

Metadata read_metadata(const Source& source) {
  Metadata metadata;
  try {
    source.inspect([&](std::span<const std::byte> file, FunctionRef<void()> release_pages) {
      read({reinterpret_cast<const char*>(file.data()), file.size()}, metadata, release_pages);
    });
  } catch (const protozero::exception&) {
    // Keeps what it has.
  }
  return metadata;
}

}  // namespace ebb::onnx
