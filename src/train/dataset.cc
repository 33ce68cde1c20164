#include "train/dataset.h"

#include <filesystem>
#include <limits>

#include "core/check.h"
#include "core/visit.h"
#include "formats/numpy/npy.h"
#include "ops/copy.h"

namespace ebb::train {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kPiece = 1 << 20;

int64_t row_bytes(const StoredArray& array) {
  return dense_bytes(array.dtype, IntList(array.sizes).subspan(1));
}

// An integer of `x` that would wrap around as a `dtype`.
std::optional<double> first_outside(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype || is_floating(x.dtype()) || is_floating(dtype) || dtype == DType::kBool) return {};
  const auto range = visit_number(dtype, []<class T>() {
    return std::pair(static_cast<double>(std::numeric_limits<T>::lowest()),
                     static_cast<double>(std::numeric_limits<T>::max()));
  });
  return visit_dtype(x.dtype(), [&]<class T>() -> std::optional<double> {
    for (const T element : std::span<const T>(x.data<T>(), x.numel())) {
      const auto value = static_cast<double>(element);
      if (value < range.first || value > range.second) return value;
    }
    return {};
  });
}

const StoredArray& find_array(const std::vector<StoredArray>& arrays, const std::string& name) {
  std::string known;
  for (const StoredArray& array : arrays) {
    if (array.name == name) return array;
    if (known.size() < 400) known += (known.empty() ? "" : ", ") + quote(array.name);
  }
  fail("there is no array {}; found {}", quote(name), known.empty() ? "none" : known);
}

}  // namespace

std::vector<std::string> data_files(const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    std::string extension = entry.path().extension();
    for (char& letter : extension)
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const bool is_hidden = entry.path().filename().string().starts_with('.');
    if (!is_hidden && (extension == ".npz" || extension == ".safetensors")) files.push_back(entry.path());
  }
  require(!error, "{}: {}", printable(path), error.message());
  require(!files.empty(), "{}: the folder holds no .npz or .safetensors file", printable(path));
  std::sort(files.begin(), files.end());
  return files;
}

Dataset::Dataset(const std::string& path, const std::vector<std::string>& names) {
  for (const std::string& file : data_files(path)) add_shard(file, names);
  require(rows() > 0, "{}: the arrays have no rows", printable(path));
}

void Dataset::add_shard(const std::string& path, const std::vector<std::string>& names) {
  Shard shard{path, !is_safetensors(path), {}, std::vector<bool>(names.size()), shards_.empty() ? 0 : rows()};
  std::vector<StoredArray> arrays;
  // The others may be of any kind, such as text. Only their names are kept, for errors.
  const auto is_wanted = [&](const std::string& name) {
    if (std::find(names.begin(), names.end(), name) != names.end()) return true;
    arrays.emplace_back().name = name;
    return false;
  };
  if (shard.is_archive)
    numpy::for_each_in_npz(path, is_wanted,
                           [&](const StoredArray& array, numpy::Reader) { arrays.push_back(array); });
  try {
    if (!shard.is_archive) arrays = index_safetensors(InputFile(path));
    for (size_t column = 0; column < names.size(); ++column) {
      const StoredArray& array = shard.columns.emplace_back(find_array(arrays, names[column]));
      require(!array.sizes.empty(), "array {} is a single number; expected one row for each example",
              quote(array.name));
      require(array.sizes[0] == shard.columns[0].sizes[0], "array {} has {} rows, but {} has {}",
              quote(array.name), array.sizes[0], quote(names[0]), shard.columns[0].sizes[0]);
      if (shards_.empty()) continue;
      const Type first = row_type(column);
      const Type here{array.dtype, Shape(array.sizes).without(0)};
      require(here.shape == first.shape && is_floating(here.dtype) == is_floating(first.dtype),
              "array {} has rows of {}, but in {} they are {}", quote(array.name), to_string(here),
              printable(shards_[0].path), to_string(first));
    }
  } catch (const Error&) {
    rethrow_within(printable(path));
  }
  shard.end += shard.columns[0].sizes[0];
  shards_.push_back(std::move(shard));
}

Type Dataset::row_type(size_t column) const {
  const StoredArray& array = shards_[0].columns[column];
  return {array.dtype, Shape(array.sizes).without(0)};
}

int64_t Dataset::working_bytes() const {
  int64_t largest = kPiece;
  int64_t index = 0;
  for (const Shard& shard : shards_) {
    for (const StoredArray& array : shard.columns) largest = std::max(largest, row_bytes(array));
    index +=
        2 * (std::ssize(shard.path) + std::ssize(shard.columns) * static_cast<int64_t>(sizeof(StoredArray)));
  }
  return 2 * largest + index;
}

void Dataset::open(const std::string& folder) {
  for (Shard& shard : shards_) {
    if (!shard.is_archive) continue;
    auto array = shard.columns.end();
    const auto is_wanted = [&](const std::string& name) {
      array = std::find_if(shard.columns.begin(), shard.columns.end(),
                           [&](const StoredArray& column) { return column.name == name; });
      return array != shard.columns.end();
    };
    numpy::for_each_in_npz(shard.path, is_wanted, [&](const StoredArray& found, numpy::Reader read) {
      const bool unpacks = found.compressed || found.fortran_order;
      if (unpacks && !unpacked_) unpacked_.emplace(InputFile::temporary(folder));
      if (unpacks) array->offset = unpacked_->size();
      std::vector<std::byte> piece(kPiece);
      while (const size_t count = read(piece)) {
        if (unpacks) unpacked_->append({piece.data(), count});
      }
      piece = {};
      if (found.fortran_order) make_row_major(*array);
      shard.is_unpacked[array - shard.columns.begin()] = unpacks;
    });
  }
}

// A band of rows at a time, so that the array need not fit in memory.
void Dataset::make_row_major(StoredArray& array) {
  const int64_t source = std::exchange(array.offset, unpacked_->size());
  const int64_t item = item_size(array.dtype);
  const int64_t band = std::max<int64_t>(1, kPiece / std::max<int64_t>(row_bytes(array), 1));
  for (int64_t first = 0; first < array.sizes[0]; first += band) {
    Ints sizes = array.sizes;
    sizes[0] = std::min(band, array.sizes[0] - first);
    const Tensor stored = allocate_tensor({array.dtype, sizes}, column_major_strides(sizes));
    const int64_t run = sizes[0] * item;
    for (int64_t element = 0; element < row_bytes(array) / item; ++element) {
      unpacked_->read(source + (element * array.sizes[0] + first) * item,
                      bytes_in(stored).subspan(element * run, run));
    }
    const Tensor ordered = Tensor::allocate(array.dtype, sizes);
    copy_elements(stored, ordered);
    unpacked_->append(bytes_in(ordered));
  }
}

void Dataset::read(size_t column, IntList rows, const Tensor& destination) const {
  const Shape shape = row_type(column).shape;
  const Shard* open_shard = nullptr;
  std::optional<InputFile> file;
  Tensor stored;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Shard& shard = *std::partition_point(shards_.begin(), shards_.end(),
                                               [&](const Shard& s) { return s.end <= rows[i]; });
    const StoredArray& array = shard.columns[column];
    if (!stored || stored.dtype() != array.dtype) stored = allocate_tensor({array.dtype, shape});
    const int64_t offset = array.offset + (rows[i] - shard.end + array.sizes[0]) * stored.nbytes();
    try {
      // A folder may hold more files than can be open at once.
      if (std::exchange(open_shard, &shard) != &shard && !shard.is_unpacked[column]) file.emplace(shard.path);
      (shard.is_unpacked[column] ? *unpacked_ : *file).read(offset, bytes_in(stored));
    } catch (const Error&) {
      rethrow_within(printable(shard.path));
    }
    make_native(bytes_in(stored), array);
    if (const std::optional<double> value = first_outside(stored, destination.dtype())) {
      fail("{}: array {}: row {} holds {}, which {} cannot", printable(shard.path), quote(array.name),
           rows[i] - shard.end + array.sizes[0], *value, destination.dtype());
    }
    copy_elements(stored, make_view(destination, shape, {{}, static_cast<int64_t>(i) * stored.numel()}));
  }
}

}  // namespace ebb::train
