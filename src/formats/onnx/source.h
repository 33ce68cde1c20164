#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "core/function_ref.h"
#include "core/input_file.h"
#include "formats/onnx/proto.h"
#include "graph/tracer.h"

namespace ebb::onnx {

/// Fills `destination` from a place that was fixed, and checked, when the reader was made.
using ByteReader = std::function<void(std::span<std::byte> destination)>;

/// Where a model's bytes come from: a file and its side files, or the caller's memory.
///
/// A file is mapped only while it is parsed. Weights are read straight into their destination, because mapped
/// pages would count as resident beside the copy.
class Source {
 public:
  /// Touching one byte can map megabytes around it. `release_pages` lets go of all of them, until the next
  /// touch.
  using Inspector = FunctionRef<void(std::span<const std::byte> file, FunctionRef<void()> release_pages)>;

  explicit Source(const std::string& path);
  explicit Source(std::span<const std::byte> bytes) : bytes_(bytes) {}

  ModelProto parse() const;
  /// Lends the whole file for the duration of the call.
  void inspect(Inspector inspector) const;

  /// Readers outlive the source.
  ByteReader reader(int64_t offset) const;
  /// Checks that the side file is within the model's folder, and has `length` bytes at the offset.
  ByteReader reader(const ExternalData& external, int64_t length) const;
  /// The same two, for parts of those bytes.
  PartReader part_reader(int64_t offset) const;
  PartReader part_reader(const ExternalData& external, int64_t length) const;

 private:
  std::string path_;
  std::shared_ptr<const InputFile> file_;
  /// Without `file_`: the caller's bytes, or all that a pipe gave.
  std::span<const std::byte> bytes_;
  std::shared_ptr<const std::string> piped_;
};

}  // namespace ebb::onnx
