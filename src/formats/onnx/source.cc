#include "formats/onnx/source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "core/check.h"

namespace ebb::onnx {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

bool is_within(const fs::path& path, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

/// The real path of a side file. A Hugging Face cache links the model and its side files into one other
/// folder, so links may lead to the folder that the model really lies in, but nowhere else.
fs::path find_side_file(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    fail("its side file {} is outside the model's folder; expected a relative path within it",
         quote(location));
  }
  std::error_code error;
  const fs::path named_folder = fs::canonical(fs::absolute(model, error).parent_path(), error);
  const fs::path real_folder = fs::canonical(model, error).parent_path();
  for (const fs::path& folder : {named_folder, real_folder}) {
    const fs::path found = fs::canonical(folder / relative, error);
    if (error || folder.empty()) continue;
    if (is_within(found, named_folder) || is_within(found, real_folder)) return found;
    fail("its side file {} is a link to {}, which is outside the model's folder", quote(location),
         quote(found.string()));
  }
  fail("its side file {} is missing; expected it at {}", quote(location),
       printable((named_folder / relative).string()));
}

}  // namespace

class Source::File {
 public:
  explicit File(const std::string& path) : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail("cannot open the file: {}", last_error());
    if (::fstat(descriptor_, &status_) != 0) status_ = {};
  }
  ~File() { ::close(descriptor_); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  mode_t type() const { return status_.st_mode & S_IFMT; }

  void read(int64_t offset, std::span<std::byte> destination) const {
    while (!destination.empty()) {
      const ssize_t count = ::pread(descriptor_, destination.data(), destination.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail("cannot read the file: {}", last_error());
      require(count > 0, "the file was truncated while it was read");
      destination = destination.subspan(static_cast<size_t>(count));
      offset += count;
    }
  }

  std::string drain() const {
    std::string bytes;
    std::array<char, 1 << 16> piece;
    while (const ssize_t count = ::read(descriptor_, piece.data(), piece.size())) {
      if (count < 0 && errno != EINTR) fail("cannot read the file: {}", last_error());
      if (count > 0) bytes.append(piece.data(), static_cast<size_t>(count));
    }
    return bytes;
  }

  void inspect(Inspector inspector) const {
    const auto size = static_cast<size_t>(status_.st_size);
    if (size == 0) return inspector({}, [] {});
    void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (address == MAP_FAILED) fail("cannot map the file: {}", last_error());
    const auto unmap = [size](void* mapped) { ::munmap(mapped, size); };
    const std::unique_ptr<void, decltype(unmap)> mapping(address, unmap);
    inspector({static_cast<const std::byte*>(address), size},
              [&] { ::madvise(address, size, MADV_DONTNEED); });
  }

 private:
  int descriptor_;
  struct stat status_{};
};

Source::Source(const std::string& path) : path_(path) {
  require(path.find('\0') == std::string::npos, "cannot open the file: its name contains a zero byte");
  file_ = std::make_shared<const File>(path);
  if (file_->type() == S_IFIFO) {
    piped_ = std::make_shared<const std::string>(std::exchange(file_, nullptr)->drain());
    bytes_ = std::as_bytes(std::span(*piped_));
  } else if (file_->type() != S_IFREG) {
    fail("expected an ONNX model, but found a {}", file_->type() == S_IFDIR ? "directory" : "device");
  }
}

void Source::inspect(Inspector inspector) const {
  file_ ? file_->inspect(inspector) : inspector(bytes_, [] {});
}

ModelProto Source::parse() const {
  ModelProto model;
  inspect([&](std::span<const std::byte> file, FunctionRef<void()> release_pages) {
    model = parse_model(file, release_pages);
  });
  return model;
}

ByteReader Source::reader(int64_t offset) const {
  if (file_)
    return [file = file_, offset](std::span<std::byte> destination) { file->read(offset, destination); };
  return [first = bytes_.data() + offset, owner = piped_](std::span<std::byte> destination) {
    std::copy_n(first, destination.size(), destination.data());
  };
}

ByteReader Source::reader(const ExternalData& external, int64_t length) const {
  const std::string name = quote(external.location);
  require(!path_.empty(), "its elements are in the side file {}, so the model must be loaded by its path",
          name);
  const fs::path path = find_side_file(path_, external.location);
  std::error_code error;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  require(!error, "its side file {} is not a regular file", name);
  require(
      external.offset <= size && length <= size - external.offset,
      "its side file {} has {} bytes; expected {} from offset {}. It may be truncated, or a Git LFS pointer",
      name, size, length, external.offset);
  // Opened for each read, since a model may have more side files than a process may hold open.
  return [path = path.string(), offset = external.offset, name](std::span<std::byte> destination) {
    try {
      File(path).read(offset, destination);
    } catch (const Error& failure) {
      fail("side file {}: {}", name, failure.what());
    }
  };
}

}  // namespace ebb::onnx
