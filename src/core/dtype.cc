#include "ebb/dtype.h"

#include <bit>

namespace ebb {

std::string_view to_string(DType dtype) {
  constexpr std::string_view kNames[] = {"bool",     "int8",    "int16",  "int32",  "int64",
                                         "uint8",    "uint16",  "uint32", "uint64", "float16",
                                         "bfloat16", "float32", "float64"};
  return kNames[static_cast<int>(dtype)];
}

Float16::Float16(float value) {
  const auto word = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = word & 0x7FFFFFFF;
  uint32_t half = 0;
  if (magnitude >= 0x47800000) {  // 2^16 and up
    half = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
  } else if (magnitude < 0x38800000) {  // Below 2^-14. Adding a half leaves units of 2^-24, rounded.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    half = (magnitude - ((127 - 15) << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  }
  bits = static_cast<uint16_t>(((word >> 16) & 0x8000) | half);
}

Float16::operator float() const {
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t word = (magnitude << 13) + ((127 - 15) << 23);
  if (magnitude >= 0x7C00) word |= 0x7F800000;
  if (magnitude < 0x0400) word = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(word | (bits & 0x8000U) << 16);
}

BFloat16::BFloat16(float value) {
  const auto word = std::bit_cast<uint32_t>(value);
  const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
  bits = static_cast<uint16_t>(is_nan ? (word >> 16) | 0x40 : (word + 0x7FFF + ((word >> 16) & 1)) >> 16);
}

BFloat16::operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }

}  // namespace ebb
