#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "ebb/dim.h"
#include "ebb/dtype.h"
#include "ebb/error.h"

namespace ebb {

/// For example "[2,3]".
std::string to_string(IntList values);
inline std::string to_string(const Ints& values) { return to_string(IntList(values)); }

/// Text from a file or a caller, safe to show: control characters and invalid UTF-8 become escapes.
std::string printable(std::string_view text);
/// `printable`, in double quotes, and cut short if very long.
std::string quote(std::string_view text);

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);

/// Throws an Error. Dim, Shape, Ints and DType can be formatted.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(format, fmt::make_format_args(args...));
}

/// The arguments are evaluated even if the condition holds: build strings under `if (...) fail(...)`.
template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!condition) [[unlikely]] {
    throw_error(format, fmt::make_format_args(args...));
  }
}

/// In a handler of Error: throws it on, keeping its class, with "`context`: " before its message.
[[noreturn]] void rethrow_within(std::string_view context);

/// Lets fmt print a type through its `to_string`.
struct FormatAsString {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", printable(to_string(value)));
  }
};

}  // namespace ebb

template <>
struct fmt::formatter<ebb::Dim> : ebb::FormatAsString {};
template <>
struct fmt::formatter<ebb::Shape> : ebb::FormatAsString {};
template <>
struct fmt::formatter<ebb::Ints> : ebb::FormatAsString {};
template <>
struct fmt::formatter<ebb::IntList> : ebb::FormatAsString {};
template <>
struct fmt::formatter<ebb::DType> : ebb::FormatAsString {};
