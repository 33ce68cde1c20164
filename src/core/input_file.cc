#include "core/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "core/check.h"

namespace ebb {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

InputFile::InputFile(const std::string& path) : InputFile() {
  require(path.find('\0') == std::string::npos, "that is not a file name");
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // Opening a pipe would wait.
  struct stat status{};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) fail("cannot open the file: {}", last_error());
  require(S_ISREG(status.st_mode), "expected a regular file");
  size_ = status.st_size;
}

InputFile InputFile::temporary(const std::string& folder) {
  std::string name = folder + "/.ebb-XXXXXX";
  InputFile file;
  file.descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (file.descriptor_ < 0) fail("cannot make a temporary file in {}: {}", printable(folder), last_error());
  unlink(name.c_str());
  return file;
}

InputFile::InputFile(InputFile&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), size_(other.size_) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void InputFile::read(int64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t count = pread(descriptor_, destination.data(), destination.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read the file: {}", last_error());
    require(count > 0, "the file ends too soon");
    destination = destination.subspan(static_cast<size_t>(count));
    offset += count;
  }
}

void InputFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot write a temporary file: {}", last_error());
    bytes = bytes.subspan(static_cast<size_t>(count));
    size_ += count;
  }
}

}  // namespace ebb
