#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ebb {

/// ` (did you mean "image"?)` for the one of `known` that `typed` most nearly spells, or nothing if none is
/// close. Case and leading dashes do not count, and the start of a name stands for it.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

}  // namespace ebb
