#pragma once

#include <cctype>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <vector>

#include "ebb/c_api.h"

namespace ebb::testbed {

/// Writes a small ONNX model. The numbers are those of the fields in onnx.proto.
class OnnxWriter {
 public:
  using Names = std::vector<std::string>;

  /// A size is a number or a symbol.
  OnnxWriter& input(const std::string& name, ebb_dtype dtype, const Names& shape) {
    std::string dims;
    for (const std::string& size : shape)
      dims += text(1, std::isdigit(size[0]) ? number(1, std::stoll(size)) : text(2, size));
    return add(11, text(1, name) + text(2, text(1, number(1, dtype) + text(2, dims))));
  }

  OnnxWriter& output(const std::string& name) { return add(12, text(1, name)); }

  OnnxWriter& weight(const std::string& name, const std::vector<int64_t>& shape,
                     const std::vector<float>& x) {
    std::string dims;
    for (const int64_t size : shape) dims += number(1, size);
    const std::string bytes(reinterpret_cast<const char*>(x.data()), x.size() * sizeof(float));
    return add(5, dims + number(2, EBB_FLOAT32) + text(8, name) + text(9, bytes));
  }

  OnnxWriter& node(const std::string& kind, const Names& inputs, const std::string& output,
                   const std::string& attribute = "") {
    std::string fields;
    for (const std::string& input : inputs) fields += text(1, input);
    return add(1, fields + text(2, output) + text(4, kind) + (attribute.empty() ? "" : text(5, attribute)));
  }

  static std::string attribute(const std::string& name, const std::vector<int64_t>& values) {
    std::string fields = text(1, name) + number(20, 7);
    for (const int64_t value : values) fields += number(8, value);
    return fields;
  }
  std::string as_attribute(const std::string& name) const {
    return text(1, name) + text(6, graph_) + number(20, 5);
  }

  /// Version 3 of `name`, by "testbed" 1.2, whose metadata has owner=search and stage=canary.
  std::string as_model(const std::string& name) const {
    return number(1, 10) + text(2, "testbed") + text(3, "1.2") + number(5, 3) +
           text(7, graph_ + text(2, name)) + text(8, number(2, 21)) +
           text(14, text(1, "owner") + text(2, "search")) + text(14, text(1, "stage") + text(2, "canary"));
  }

 private:
  static std::string text(uint32_t field, const std::string& value) {
    std::string bytes;
    protozero::pbf_writer{bytes}.add_string(field, value);
    return bytes;
  }
  static std::string number(uint32_t field, int64_t value) {
    std::string bytes;
    protozero::pbf_writer{bytes}.add_int64(field, value);
    return bytes;
  }
  OnnxWriter& add(uint32_t field, const std::string& message) {
    graph_ += text(field, message);
    return *this;
  }

  std::string graph_;
};

}  // namespace ebb::testbed
