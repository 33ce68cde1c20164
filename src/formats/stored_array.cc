#include "formats/stored_array.h"

namespace ebb {

void make_native(std::span<std::byte> elements, const StoredArray& array) {
  if (array.dtype == DType::kBool) {
    for (std::byte& value : elements) value = std::byte{value != std::byte{0}};
  } else if (array.big_endian) {
    const int64_t width = item_size(array.dtype);
    for (auto item = elements.begin(); item != elements.end(); item += width)
      std::reverse(item, item + width);
  }
}

Ints column_major_strides(Ints sizes) {
  std::reverse(sizes.begin(), sizes.end());
  Ints strides = row_major_strides(sizes);
  std::reverse(strides.begin(), strides.end());
  return strides;
}

}  // namespace ebb
