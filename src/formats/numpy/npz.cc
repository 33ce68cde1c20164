#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <set>
#include <system_error>

#include "core/atomic_file.h"
#include "core/check.h"
#include "ebb/numpy.h"
#include "formats/numpy/npy.h"

namespace ebb::numpy {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr size_t kMaxNameBytes = 0xffff;
/// minizip counts the bytes of one call in an int.
constexpr size_t kPiece = 1 << 24;

class ArchiveReader {
 public:
  explicit ArchiveReader(const std::string& path) {
    std::error_code error;
    file_bytes_ = std::filesystem::file_size(path, error);
    require(!error, "cannot read it: {}", error.message());
    errno = 0;
    archive_.reset(unzOpen64(path.c_str()));
    require(archive_ || errno != EACCES, "cannot read it: {}", std::generic_category().message(EACCES));
    require(archive_ != nullptr, "expected a .npz archive, found another kind of file or one cut short");
  }

  NamedTensors read_all(Content content) {
    unz_global_info64 archive{};
    check(unzGetGlobalInfo64(archive_.get(), &archive));
    NamedTensors tensors;
    std::set<std::string> names;
    std::string buffer(kMaxNameBytes, '\0');
    for (uint64_t i = 0; i < archive.number_entry; ++i) {
      check(i == 0 ? unzGoToFirstFile(archive_.get()) : unzGoToNextFile(archive_.get()));
      unz_file_info64 member{};
      check(unzGetCurrentFileInfo64(archive_.get(), &member, buffer.data(), buffer.size(), nullptr, 0,
                                    nullptr, 0));
      std::string name = buffer.substr(0, member.size_filename);
      if (name.ends_with('/') && member.uncompressed_size == 0) continue;  // A folder.
      if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
      require(names.insert(name).second, "two arrays are named {}", quote(name));
      try {
        tensors.emplace_back(name, read_member(member, content));
      } catch (const Error& error) {
        fail("array {}: {}", quote(name), error.what());
      }
    }
    return tensors;
  }

 private:
  Tensor read_member(const unz_file_info64& member, Content content) {
    require((member.flag & 1) == 0, "it is encrypted");
    require(member.compression_method == 0 || member.compression_method == Z_DEFLATED,
            "its compression method is {}; expected none or deflate", member.compression_method);
    // What the directory claims must fit the file, so that a small file cannot ask for much memory.
    constexpr uint64_t kBestDeflateRatio = 1032;
    const uint64_t ratio = member.compression_method == 0 ? 1 : kBestDeflateRatio;
    require(
        member.compressed_size <= file_bytes_ && member.uncompressed_size <= member.compressed_size * ratio,
        "it claims {} bytes, which the archive cannot hold", member.uncompressed_size);
    file_bytes_ -= member.compressed_size;

    check(unzOpenCurrentFile(archive_.get()));
    const auto reader = [&](std::span<std::byte> buffer) { return read(buffer); };
    Tensor x = decode(reader, static_cast<int64_t>(member.uncompressed_size), content);
    // The checksum is compared only once a member has been read to its end.
    require(content == Content::kTypes || unzeof(archive_.get()) == 1, "it holds more bytes than its shape");
    check(unzCloseCurrentFile(archive_.get()));
    return x;
  }

  size_t read(std::span<std::byte> buffer) {
    size_t filled = 0;
    while (filled < buffer.size()) {
      const auto wanted = static_cast<unsigned>(std::min(buffer.size() - filled, kPiece));
      const int count = unzReadCurrentFile(archive_.get(), buffer.data() + filled, wanted);
      check(std::min(count, UNZ_OK));
      if (count == 0) break;
      filled += static_cast<size_t>(count);
    }
    return filled;
  }

  static void check(int status) {
    require(status != UNZ_CRCERROR, "the archive is damaged: a checksum differs");
    require(status == UNZ_OK, "the archive is damaged");
  }

  std::unique_ptr<void, int (*)(unzFile)> archive_{nullptr, unzClose};
  uint64_t file_bytes_ = 0;  ///< Those that no member has claimed yet.
};

class ArchiveWriter {
 public:
  explicit ArchiveWriter(const std::string& path) : file_(path) {
    // minizip's own stdio functions, on a stream that stays ours.
    zlib_filefunc64_def io{};
    fill_fopen64_filefunc(&io);
    io.opaque = file_.stream();
    io.zopen64_file = [](void* stream, const void*, int) { return stream; };
    io.zclose_file = [](void*, void*) { return 0; };
    archive_.reset(zipOpen2_64(path.c_str(), APPEND_STATUS_CREATE, nullptr, &io));
    if (!archive_) file_.refuse();
  }

  void add(const std::string& name, const Tensor& x) {
    const std::string member = name + std::string(kSuffix);
    require(member.size() <= kMaxNameBytes && name.find('\0') == std::string::npos,
            "save_npz: {} cannot name an array", quote(name));
    constexpr uLong kNameIsUtf8 = 1 << 11;
    zip_fileinfo info{};
    info.tmz_date = {.tm_mday = 1, .tm_year = 1980};  // A fixed date: equal arrays give equal files.
    const bool zip64 = x.nbytes() > (int64_t{1} << 31);
    check(zipOpenNewFileInZip4_64(archive_.get(), member.c_str(), &info, nullptr, 0, nullptr, 0, nullptr,
                                  /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr, 0, 0, kNameIsUtf8,
                                  zip64));
    encode(x, [&](std::span<const std::byte> bytes) {
      for (size_t done = 0; done < bytes.size(); done += kPiece) {
        const auto count = static_cast<unsigned>(std::min(bytes.size() - done, kPiece));
        check(zipWriteInFileInZip(archive_.get(), bytes.data() + done, count));
      }
    });
    check(zipCloseFileInZip(archive_.get()));
  }

  void commit() {
    check(close(archive_.release()));
    file_.commit();
  }

 private:
  static int close(zipFile archive) { return zipClose(archive, nullptr); }
  void check(int status) const {
    if (status != ZIP_OK) file_.refuse();
  }

  AtomicFile file_;
  std::unique_ptr<void, int (*)(zipFile)> archive_{nullptr, close};
};

}  // namespace

NamedTensors read_npz(const std::string& path, Content content) try {
  return ArchiveReader(path).read_all(content);
} catch (const Error& error) {
  fail("{}: {}", printable(path), error.what());
}

}  // namespace ebb::numpy

namespace ebb {

NamedTensors load_npz(const std::string& path) { return numpy::read_npz(path, numpy::Content::kElements); }

void save_npz(const std::string& path, const NamedTensors& tensors) {
  numpy::ArchiveWriter archive(path);
  std::set<std::string_view> names;
  for (const auto& [name, x] : tensors) {
    require(names.insert(name).second, "save_npz: two arrays are named {}", quote(name));
    archive.add(name, x);
  }
  archive.commit();
}

}  // namespace ebb
