#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#pragma GCC visibility push(default)

namespace ebb {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

/// IEEE binary16. A storage type: arithmetic goes through float. Rounds to nearest, ties to even.
struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value);
  operator float() const;
};

/// The upper half of a float. A storage type, like Float16.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value);
  operator float() const;
};

constexpr bool is_floating(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUInt64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::kUInt8 && dtype <= DType::kUInt64; }

/// Bytes per element.
constexpr int64_t item_size(DType dtype) { return "\1\1\2\4\10\1\2\4\10\2\2\4\10"[static_cast<int>(dtype)]; }

/// NumPy's name for the dtype, such as "float32".
std::string_view to_string(DType dtype);

/// The dtype that stores values of type T.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr DType narrowest = std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
    return static_cast<DType>(static_cast<int>(narrowest) + (sizeof(T) == 8 ? 3 : sizeof(T) / 2));
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::kBFloat16;
  } else {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>, "not an element type");
    return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
  }
}

}  // namespace ebb

#pragma GCC visibility pop
