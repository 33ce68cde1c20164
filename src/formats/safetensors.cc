// The format: eight bytes that give the header's length, a JSON header, and the tensors' bytes end to end.
#include "ebb/safetensors.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>
#include <unordered_set>

#include "core/check.h"
#include "core/layout.h"
#include "ebb/ops/movement.h"
#include "formats/stored_array.h"
#include "ops/device.h"
#include "platform/atomic_file.h"
#include "platform/held_input.h"

namespace ebb {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::string_view kMetadataKey = "__metadata__";
// In the order of DType.
constexpr std::string_view kDTypeNames[] = {"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                            "U32",  "U64", "F16", "BF16", "F32", "F64"};

struct Entry {
  std::string name;
  std::optional<DType> dtype;
  std::optional<Ints> sizes;
  std::optional<Ints> range;  // Of bytes, counted from the end of the header.
};

// Takes the header token by token, so a hostile one is refused where it first goes wrong, and builds no tree.
class HeaderReader final : public Json::json_sax_t {
 public:
  std::vector<Entry> entries;
  Metadata metadata;

  bool key(std::string& text) override {
    if (depth_ == 1) {
      if (!names_.insert(text).second) fail("{} is listed twice", quote(text));
      name_ = text;
    }
    field_ = text;
    return true;
  }
  bool start_object(size_t) override {
    if (++depth_ > 2) refuse("an object");
    if (depth_ == 2 && !in_metadata()) entries.push_back({name_});
    return true;
  }
  bool start_array(size_t) override {
    if (!in_entry() || (field_ != "shape" && field_ != "data_offsets")) refuse("a list");
    std::optional<Ints>& list = field_ == "shape" ? entries.back().sizes : entries.back().range;
    if (list) refuse("a second value");
    list_ = &list.emplace();
    ++depth_;
    return true;
  }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool string(std::string& text) override {
    if (depth_ == 2 && in_metadata()) {
      metadata[field_] = std::move(text);
      return true;
    }
    if (!in_entry() || field_ != "dtype" || entries.back().dtype) refuse("a string");
    const auto* found = std::find(std::begin(kDTypeNames), std::end(kDTypeNames), text);
    if (found == std::end(kDTypeNames))
      fail("tensor {}: dtype {} is not supported", quote(name_), quote(text));
    entries.back().dtype = static_cast<DType>(found - kDTypeNames);
    return true;
  }
  bool number_unsigned(uint64_t value) override {
    if (!list_) refuse("a number");
    if (value > INT64_MAX || std::ssize(*list_) == kMaxRank) refuse("too large a number or list");
    list_->push_back(static_cast<int64_t>(value));
    return true;
  }
  bool null() override { return (depth_ == 1 && in_metadata()) || refuse("null"); }
  bool boolean(bool) override { return refuse("a boolean"); }
  bool number_integer(int64_t) override { return refuse("a negative number"); }
  bool number_float(double, const std::string&) override { return refuse("a number that is not a size"); }
  bool binary(Json::binary_t&) override { return refuse("binary data"); }
  bool parse_error(size_t position, const std::string&, const Json::exception&) override {
    fail("the header is not valid JSON, at its byte {}", position);
  }

 private:
  bool in_metadata() const { return name_ == kMetadataKey; }
  bool in_entry() const { return depth_ == 2 && !in_metadata(); }
  bool leave() {
    list_ = nullptr;
    --depth_;
    return true;
  }
  [[noreturn]] bool refuse(std::string_view found) const {
    fail("the header's entry {} has {} at {}", quote(name_), found, quote(field_));
  }

  int depth_ = 0;
  std::string name_;
  std::string field_;
  Ints* list_ = nullptr;
  std::unordered_set<std::string> names_;
};

// Checks that the tensors cover the data with no gap or overlap. Together they then cannot be larger than the
// file.
void check_layout(const std::vector<Entry>& entries, int64_t data_bytes) {
  for (const Entry& entry : entries) {
    if (!entry.dtype || !entry.sizes || !entry.range || entry.range->size() != 2) {
      fail("tensor {} needs a dtype, a shape and two data_offsets", quote(entry.name));
    }
    const int64_t bytes = dense_bytes(*entry.dtype, *entry.sizes);
    if (entry.range->back() - entry.range->front() != bytes) {
      fail("tensor {} is {}{}, or {} bytes, but its data_offsets are {}", quote(entry.name), *entry.dtype,
           *entry.sizes, bytes, *entry.range);
    }
  }
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  const auto range = [&](size_t i) { return std::pair(entries[i].range->front(), entries[i].range->back()); };
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) { return range(a) < range(b); });
  int64_t end = 0;
  for (const size_t i : order) {
    if (range(i).first != end) {
      fail("tensor {} starts at byte {}, but the one before it ends at {}", quote(entries[i].name),
           range(i).first, end);
    }
    end = range(i).second;
  }
  require(end == data_bytes, "the header describes {} bytes of data, but the file holds {}", end, data_bytes);
}

std::string json_string(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::type_error&) {
    fail("save: {} is not valid UTF-8", quote(text));
  }
}

}  // namespace

void save_safetensors(const std::string& path, const NamedTensors& tensors, const Metadata& metadata) {
  std::unordered_set<std::string_view> names{kMetadataKey};
  for (const auto& [name, x] : tensors) {
    if (!names.insert(name).second) fail("save: the name {} is reserved or given twice", quote(name));
    if (!x.has_data()) fail("save: {} is not a tensor with elements", quote(name));
  }
  // Widest elements first, which aligns every tensor without gaps.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  const auto width = [&](size_t i) { return item_size(tensors[i].second.dtype()); };
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return width(a) > width(b); });
  std::vector<Ints> ranges(tensors.size());
  int64_t end = 0;
  for (const size_t i : order) {
    ranges[i] = {end, end + tensors[i].second.nbytes()};
    end = ranges[i].back();
  }

  std::string header = fmt::format(R"({{"{}":{{)", kMetadataKey);
  for (const auto& [key, value] : metadata) {
    header += fmt::format("{}{}:{}", header.ends_with('{') ? "" : ",", json_string(key), json_string(value));
  }
  header += '}';
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, x] = tensors[i];
    header += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":{}}})", json_string(name),
                          kDTypeNames[static_cast<int>(x.dtype())], x.sizes(), ranges[i]);
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  const uint64_t header_bytes = header.size();
  require(header_bytes <= kMaxHeaderBytes, "save: the header would take {} bytes; the limit is {}",
          header_bytes, kMaxHeaderBytes);

  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&header_bytes, 1)));
  file.write(header);
  for (const size_t i : order) {
    const Tensor dense = readable_on_host(tensors[i].second);
    if (dense.numel() > 0) file.write({dense.bytes(), static_cast<size_t>(dense.nbytes())});
  }
  file.commit();
}

std::vector<StoredArray> index_safetensors(const InputFile& file, Metadata* metadata) {
  uint64_t header_bytes = 0;
  file.read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  require(header_bytes <= kMaxHeaderBytes && static_cast<int64_t>(header_bytes) + 8 <= file.size(),
          "a header of {} bytes cannot be, in a safetensors file of {} (the limit is {})", header_bytes,
          file.size(), kMaxHeaderBytes);
  std::string text(header_bytes, ' ');
  file.read(8, std::as_writable_bytes(std::span(text)));
  HeaderReader header;
  Json::sax_parse(text, &header);

  const int64_t start = 8 + std::ssize(text);
  check_layout(header.entries, file.size() - start);
  std::vector<StoredArray> arrays;
  for (const Entry& entry : header.entries) {
    arrays.push_back({entry.name, *entry.dtype, *entry.sizes, start + entry.range->front()});
  }
  if (metadata) *metadata = std::move(header.metadata);
  return arrays;
}

NamedTensors load_safetensors(const std::string& path, Metadata* metadata) try {
  const InputFile file(path);
  NamedTensors tensors;
  for (const StoredArray& array : index_safetensors(file, metadata)) {
    const Tensor& x = tensors.emplace_back(array.name, Tensor::allocate(array.dtype, array.sizes)).second;
    file.read(array.offset, bytes_in(x));
    make_native(bytes_in(x), array);
  }
  return tensors;
} catch (const Error&) {
  rethrow_within(printable(path));
}

bool is_safetensors(const std::string& path) try {
  if (!FileVersion::of(path) && !find_held(path)) return false;  // Looking into a pipe would use it up.
  char start[9] = {};
  InputFile(path).read(0, std::as_writable_bytes(std::span(start)));
  return std::memcmp(start + 4, "\0\0\0\0{", 5) == 0;
} catch (const Error&) {
  return false;
}

}  // namespace ebb
