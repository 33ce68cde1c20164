#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace ebb {

/// A regular file that is read at offsets, from any thread. What is read does not count as resident memory,
/// as the pages of a mapping would.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  /// An empty file with no name, in `folder`, which can be appended to and vanishes when it is closed.
  static InputFile temporary(const std::string& folder);
  InputFile(InputFile&& other) noexcept;
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }
  void read(int64_t offset, std::span<std::byte> destination) const;
  void append(std::span<const std::byte> bytes);

 private:
  InputFile() = default;

  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace ebb
