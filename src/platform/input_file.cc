#include "platform/input_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <system_error>
#include <utility>
#include <vector>

#include "platform/cancellation.h"
#include "platform/errors.h"
#include "platform/held_input.h"

namespace ebb {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

int64_t nanoseconds(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

FileVersion version_in(const struct stat& status) {
  return {status.st_dev,
          status.st_ino,
          status.st_size,
          nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim),
          status.st_nlink,
          status.st_mode};
}

FileVersion version_of(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail("cannot read the file: {}", last_error());
  return version_in(status);
}

/// Returns once any further write to the file must change its version.
void let_settle(int descriptor, const FileVersion& version) {
  // Files are stamped by a clock that ticks every few milliseconds, and two writes in one tick look like one.
  constexpr int kLongestTickMilliseconds = 10;
  for (int waited = 0; waited <= kLongestTickMilliseconds; ++waited) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (nanoseconds(now) != version.changed) break;
    poll(nullptr, 0, 1);
  }
  // A write stamps the file before it copies its bytes. This call waits for one that is under way.
  lseek(descriptor, 0, SEEK_DATA);
}

/// /var/tmp comes before /tmp, which is often kept in memory.
std::string temporary_folder() {
  for (const char* folder : std::initializer_list<const char*>{std::getenv("TMPDIR"), "/var/tmp", "/tmp"}) {
    if (folder && access(folder, W_OK | X_OK) == 0) return folder;
  }
  fail("a pipe is copied to a temporary file, but there is nowhere to write one; set TMPDIR");
}

InputFile copy_of_pipe(int descriptor) {
  constexpr int kMillisecondsBetweenChecks = 50;
  InputFile copy = InputFile::temporary(temporary_folder());
  std::vector<std::byte> buffer(1 << 16);
  for (pollfd pipe{descriptor, POLLIN, 0};;) {
    check_cancelled();
    const ssize_t count = read(descriptor, buffer.data(), buffer.size());
    if (count > 0) {
      copy.append({buffer.data(), static_cast<size_t>(count)});
      continue;
    }
    // A named pipe also reads as ended while its writer has yet to come.
    if (count == 0 && (copy.size() > 0 || (pipe.revents & POLLHUP))) return copy;
    if (count < 0 && errno != EAGAIN && errno != EINTR) fail("cannot read the pipe: {}", last_error());
    poll(&pipe, 1, kMillisecondsBetweenChecks);
  }
}

}  // namespace

std::optional<FileVersion> FileVersion::of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return version_in(status);
}

InputFile::InputFile(const std::string& path) : InputFile() {
  const std::shared_ptr<const HeldFile> held = find_held(path);
  if (held && held->file) {
    descriptor_ = fcntl(held->file->descriptor_, F_DUPFD_CLOEXEC, 0);
    if (descriptor_ < 0) fail("cannot open the file: {}", last_error());
    path_ = held->file->path_;
    version_ = held->version;
    return;
  }
  open_path(path);
  if (held) require_version(held->version);
  if (S_ISFIFO(version_.mode)) {
    InputFile copy = copy_of_pipe(descriptor_);
    std::swap(descriptor_, copy.descriptor_);
    path_.clear();
    version_ = copy.version_;
    return;
  }
  require(!S_ISDIR(version_.mode), "cannot read the file: {}", std::generic_category().message(EISDIR));
  require(S_ISREG(version_.mode), "expected a regular file or a pipe");
  let_settle(descriptor_, version_);
}

InputFile::InputFile(const std::string& path, const FileVersion& version) : InputFile(path) {
  require_version(version);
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
    : descriptor_(std::exchange(other.descriptor_, -1)),
      path_(std::move(other.path_)),
      version_(other.version_) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void InputFile::open_path(const std::string& path) {
  require(path.find('\0') == std::string::npos, "cannot open the file: its name contains a zero byte");
  // Without O_NONBLOCK, opening a pipe would wait for its writer where nothing can cancel it.
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail("cannot open the file: {}", last_error());
  path_ = path;
  version_ = version_of(descriptor_);
}

void InputFile::read(int64_t offset, std::span<std::byte> destination) const {
  read_unchecked(offset, destination);
  require_unchanged();
}

void InputFile::read_unchecked(int64_t offset, std::span<std::byte> destination) const {
  constexpr size_t kBytesBetweenChecks = 16 << 20;
  while (!destination.empty()) {
    check_cancelled();
    const ssize_t count =
        pread(descriptor_, destination.data(), std::min(destination.size(), kBytesBetweenChecks), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read the file: {}", last_error());
    if (count == 0) require_unchanged();
    require(count > 0, "the file ends too soon");
    destination = destination.subspan(static_cast<size_t>(count));
    offset += count;
  }
}

void InputFile::require_unchanged() const { require_version(version_); }

void InputFile::require_version(const FileVersion& earlier) const {
  if (path_.empty()) return;
  const FileVersion now = version_of(descriptor_);
  // The time of change also catches a writer who puts back the time of modification. But a rename, a link or
  // a chmod moves it too, and those leave the contents alone.
  const auto has_other_names_or_rights = [&] {
    const std::optional<FileVersion> named = FileVersion::of(path_);
    return now.links != earlier.links || now.mode != earlier.mode || !named || !named->is_same_file(now);
  };
  require(now.is_same_file(earlier) && now.size == earlier.size && now.modified == earlier.modified &&
              (now.changed == earlier.changed || has_other_names_or_rights()),
          "the file changed while it was read");
}

void InputFile::write(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot write a temporary file: {}", last_error());
    bytes = bytes.subspan(static_cast<size_t>(count));
    offset += count;
    version_.size = std::max(version_.size, offset);
  }
}

}  // namespace ebb
