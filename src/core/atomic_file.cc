#include "core/atomic_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "core/check.h"

namespace ebb {

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), destination_(path_) {
  require(!path_.empty() && path_.find('\0') == std::string::npos, "{} is not a file name", quote(path_));
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    stream_ = std::fopen(path_.c_str(), "wbe");
    if (!stream_) refuse();
    return;
  }

  std::error_code unresolved;
  if (const auto real = std::filesystem::canonical(path_, unresolved); !unresolved) destination_ = real;
  static std::atomic<int> drafts = 0;
  do {
    const std::string name = fmt::format(".ebb-{}-{}.tmp", getpid(), drafts++);
    draft_ = std::filesystem::path(destination_).replace_filename(name);
    stream_ = std::fopen(draft_.c_str(), "wbxe");
  } while (!stream_ && errno == EEXIST);
  if (!stream_) refuse();
  if (exists) fchmod(fileno(stream_), existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (stream_) std::fclose(stream_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, stream_) != 1) refuse();
}

void AtomicFile::commit() {
  if (std::fflush(stream_) != 0 || std::ferror(stream_)) refuse();
  if (!draft_.empty() && fsync(fileno(stream_)) != 0) refuse();
  if (std::fclose(std::exchange(stream_, nullptr)) != 0) refuse();
  if (!draft_.empty() && std::rename(draft_.c_str(), destination_.c_str()) != 0) refuse();
  draft_.clear();
}

void AtomicFile::refuse() const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot write {}: {}", printable(path_), reason);
}

void write_file(const std::string& path, std::string_view contents) {
  AtomicFile file(path);
  file.write(contents);
  file.commit();
}

}  // namespace ebb
