#include "formats/onnx/source.h"

#include <sys/mman.h>

#include <filesystem>
#include <fstream>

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

std::string read_pipe(const std::string& path) {
  const std::ifstream pipe(path, std::ios::binary);
  if (!pipe) fail("cannot open the file: {}", last_error());
  // Not through a stream, which would take running out of memory for the end of the file.
  return {std::istreambuf_iterator<char>(pipe.rdbuf()), {}};
}

// Calls `read(offset, part)` for each run that `destination` has room for.
void for_each_run(Runs runs, std::span<std::byte> destination,
                  FunctionRef<void(int64_t, std::span<std::byte>)> read) {
  const auto length = static_cast<size_t>(runs.length);
  for (size_t done = 0; done < destination.size(); done += length, runs.offset += runs.stride) {
    read(runs.offset, destination.subspan(done, length));
  }
}

ByteReader from_start(PartReader read) {
  return [read = std::move(read)](std::span<std::byte> destination) {
    read({0, std::ssize(destination), 0}, destination);
  };
}

}  // namespace

Source::Source(const std::string& path) : path_(path) {
  require(path.find('\0') == std::string::npos, "cannot open the file: its name contains a zero byte");
  std::error_code unreadable;  // Opening the file will say why.
  const fs::file_status status = fs::status(path, unreadable);
  if (unreadable || fs::is_regular_file(status)) {
    file_ = std::make_shared<const InputFile>(path);
  } else if (fs::is_fifo(status)) {
    piped_ = std::make_shared<const std::string>(read_pipe(path));
    bytes_ = std::as_bytes(std::span(*piped_));
  } else {
    fail("expected an ONNX model, but found a {}", fs::is_directory(status) ? "directory" : "device");
  }
}

void Source::inspect(Inspector inspector) const {
  if (!file_ || file_->size() == 0) return inspector(bytes_, [] {});
  const auto size = static_cast<size_t>(file_->size());
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file_->descriptor(), 0);
  if (address == MAP_FAILED && errno == ENOMEM) throw OutOfMemory("out of memory: cannot map the file");
  if (address == MAP_FAILED) fail("cannot map the file: {}", last_error());
  const auto unmap = [size](void* mapped) { ::munmap(mapped, size); };
  const std::unique_ptr<void, decltype(unmap)> mapping(address, unmap);
  inspector({static_cast<const std::byte*>(address), size}, [&] { ::madvise(address, size, MADV_DONTNEED); });
}

ModelProto Source::parse() const {
  ModelProto model;
  inspect([&](std::span<const std::byte> file, FunctionRef<void()> release_pages) {
    model = parse_model(file, release_pages);
  });
  return model;
}

ByteReader Source::reader(int64_t offset) const { return from_start(part_reader(offset)); }

ByteReader Source::reader(const ExternalData& external, int64_t length) const {
  return from_start(part_reader(external, length));
}

PartReader Source::part_reader(int64_t offset) const {
  return [file = file_, bytes = bytes_, owner = piped_, offset](Runs runs, std::span<std::byte> destination) {
    for_each_run(runs, destination, [&](int64_t at, std::span<std::byte> part) {
      if (file) return file->read(offset + at, part);
      std::copy_n(bytes.data() + offset + at, part.size(), part.data());
    });
  };
}

PartReader Source::part_reader(const ExternalData& external, int64_t length) const {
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
  return [path = path.string(), offset = external.offset, name](Runs runs, std::span<std::byte> destination) {
    try {
      const InputFile file(path);
      for_each_run(runs, destination,
                   [&](int64_t at, std::span<std::byte> part) { file.read(offset + at, part); });
    } catch (const Error&) {
      rethrow_within(fmt::format("side file {}", name));
    }
  };
}

}  // namespace ebb::onnx
