#include "formats/numpy/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "core/allocator.h"
#include "core/arithmetic.h"
#include "core/check.h"
#include "core/layout.h"
#include "ebb/numpy.h"
#include "ops/device.h"
#include "ops/movement/copy.h"
#include "platform/atomic_file.h"

namespace ebb::numpy {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = 1 << 20;
/// NumPy's code for each DType, in that enumeration's order.
constexpr std::array<std::string_view, 13> kCodes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                     "u4", "u8", "f2", "V2", "f4", "f8"};

/// Reads the Python literal `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, bool is_text) : rest_(text), is_text_(is_text) {}

  StoredArray parse() {
    StoredArray header;
    bool has_dtype = false, has_order = false, has_shape = false;
    expect("{");
    items_until("}", [&] {
      const std::string_view key = string();
      expect(":");
      if (key == "descr" && !std::exchange(has_dtype, true)) {
        parse_dtype(header);
      } else if (key == "fortran_order" && !std::exchange(has_order, true)) {
        header.fortran_order = accept("True");
        if (!header.fortran_order) expect("False");
      } else if (key == "shape" && !std::exchange(has_shape, true)) {
        expect("(");
        items_until(")", [&] { header.sizes.push_back(size()); });
      } else {
        fail("the header has an unknown or repeated key {}", quote(key));
      }
    });
    require(has_dtype && has_order && has_shape, "the header must give descr, fortran_order and shape");
    if (is_text_) {
      require(!header.fortran_order, "the strings are in Fortran order; save np.ascontiguousarray of them");
      header.sizes.push_back(characters_);
    }
    return header;
  }

 private:
  void parse_dtype(StoredArray& header) {
    require(!accept("["), "the array is structured; expected plain numbers");
    const std::string_view descr = string();
    const bool has_order = descr.find_first_of("<>|=") == 0;
    header.big_endian = descr.starts_with('>');
    if (is_text_) return parse_text_dtype(descr.substr(has_order), header);
    const auto* code = std::find(kCodes.begin(), kCodes.end(), descr.substr(has_order));
    require(!descr.ends_with('O'), "the array holds pickled Python objects; expected plain numbers");
    require(code != kCodes.end(), "the dtype is {}; expected bool, an integer, or a float of up to 64 bits",
            quote(descr));
    header.dtype = static_cast<DType>(code - kCodes.begin());
  }

  void parse_text_dtype(std::string_view code, StoredArray& header) {
    require(code.starts_with('U'), "the dtype is {}; expected strings, as astype(str) gives", quote(code));
    characters_ = HeaderParser(code.substr(1), false).size();
    header.dtype = DType::kUInt32;
  }

  void items_until(std::string_view close, FunctionRef<void()> item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const bool single = accept("'");
    if (!single && !accept("\"")) refuse("a string");
    const size_t end = rest_.find(single ? '\'' : '"');
    if (end == std::string_view::npos) refuse("a closing quote");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  int64_t size() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) refuse("a size from 0 to 2^63-1");
    rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
    accept("L");  // Python 2 wrote these.
    return value;
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(quote(token));
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("the header is damaged: expected {}, found {}", expected, quote(rest_.substr(0, 24)));
  }

  std::string_view rest_;
  bool is_text_;
  int64_t characters_ = 0;
};

std::string read_text(Reader read, size_t count) {
  std::string text(count, '\0');
  text.resize(read(std::as_writable_bytes(std::span(text))));
  return text;
}

/// Fills x from a stream whose first axis varies fastest, without holding a second copy. Returns the bytes
/// read.
int64_t read_transposed(Reader read, const Tensor& x) {
  const int64_t width = item_size(x.dtype());
  const Ints &sizes = x.sizes(), &strides = x.strides();
  Ints index(sizes.size());
  std::byte* place = x.bytes();
  std::vector<std::byte> buffer(1 << 16);
  for (int64_t done = 0; done < x.nbytes();) {
    const int64_t wanted = std::min(std::ssize(buffer), x.nbytes() - done);
    const auto count = static_cast<int64_t>(read(std::span(buffer).first(wanted)));
    done += count;
    if (count < wanted) return done;
    for (int64_t offset = 0; offset < count; offset += width) {
      std::copy_n(&buffer[offset], width, place);
      size_t axis = 0;
      for (; axis < sizes.size() && ++index[axis] == sizes[axis]; ++axis) {
        place -= (std::exchange(index[axis], 0) - 1) * strides[axis] * width;
      }
      if (axis < sizes.size()) place += strides[axis] * width;
    }
  }
  return x.nbytes();
}

void require_elements(const StoredArray& array, int64_t found) {
  require(found >= array.bytes(), "the file is cut short: {}{} takes {} bytes, found {}", array.dtype,
          array.sizes, array.bytes(), found);
}

}  // namespace

StoredArray read_header(Reader read, int64_t available, bool is_text) {
  const std::string start = read_text(read, kMagic.size() + 2);
  require(!start.empty(), "expected a .npy array, found an empty file");
  require(!start.starts_with("PK"), "expected a .npy array, found a zip archive such as .npz");
  require(start.starts_with(kMagic) && start.size() == kMagic.size() + 2,
          "expected a .npy array, found a file that starts with {}", quote(start));
  const int major = static_cast<uint8_t>(start[6]), minor = static_cast<uint8_t>(start[7]);
  require(major >= 1 && major <= 3 && minor == 0, "the .npy version is {}.{}; expected 1.0, 2.0 or 3.0",
          major, minor);

  uint32_t length = 0;
  const auto field = std::as_writable_bytes(std::span(&length, 1)).first(major == 1 ? 2 : 4);
  require(read(field) == field.size(), "the file ends inside its header");
  require(length <= kMaxHeaderBytes, "the header has {} bytes; the limit is {}", length, kMaxHeaderBytes);
  const std::string text = read_text(read, length);
  require(text.size() == length, "the file ends inside its header");
  StoredArray header = HeaderParser(text, is_text).parse();
  header.offset = static_cast<int64_t>(start.size() + field.size() + length);
  require_elements(header, available - header.offset);
  return header;
}

Tensor read_elements(const StoredArray& array, Reader read, Content content) {
  const Type type{array.dtype, array.sizes};
  if (content == Content::kTypes) return placeholder(type);
  Tensor x = allocate_tensor(type);
  const std::span elements = bytes_in(x);
  if (elements.empty()) return x;
  require_elements(array,
                   array.fortran_order ? read_transposed(read, x) : static_cast<int64_t>(read(elements)));
  make_native(elements, array);
  return x;
}

Encoded encode(const Tensor& x, bool is_text) {
  std::string sizes;
  for (int64_t axis = 0; axis < x.rank() - is_text; ++axis) sizes += fmt::format("{}, ", x.size(axis));
  const std::string code =
      is_text ? fmt::format("U{}", x.size(-1)) : std::string(kCodes[static_cast<size_t>(x.dtype())]);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   item_size(x.dtype()) == 1 ? '|' : '<', code, sizes);
  // The elements start at a multiple of 64 bytes.
  constexpr int64_t kPrefix = kMagic.size() + 4;
  const int64_t length = round_up(kPrefix + std::ssize(header) + 1, kAlignment) - kPrefix;
  header.resize(static_cast<size_t>(length), ' ');
  header.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)};
  return {std::string(kMagic) + version_and_length + header, readable_on_host(x)};
}

Tensor read_npy(const std::string& path, Content content, bool is_text) try {
  const InputFile file(path);
  int64_t position = 0;
  const auto read = [&](std::span<std::byte> buffer) {
    buffer = buffer.first(std::min(buffer.size(), static_cast<size_t>(file.size() - position)));
    file.read(position, buffer);
    position += std::ssize(buffer);
    return buffer.size();
  };
  return read_elements(read_header(read, file.size(), is_text), read, content);
} catch (const Error&) {
  rethrow_within(printable(path));
}

void write_npy(const std::string& path, const Tensor& x, bool is_text) {
  AtomicFile file(path);
  const auto [header, elements] = encode(x, is_text);
  file.write(header);
  file.write(bytes_in(elements));
  file.commit();
}

}  // namespace ebb::numpy

namespace ebb {

Tensor load_npy(const std::string& path) { return numpy::read_npy(path, numpy::Content::kElements); }

void save_npy(const std::string& path, const Tensor& x) { numpy::write_npy(path, x, false); }

}  // namespace ebb
