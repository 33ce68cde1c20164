#pragma once

#include <string>
#include <string_view>

#include "core/check.h"
#include "ebb/tensor.h"

namespace ebb::nn {

/// Collects what is wrong with a state dict, so that one error can list it all.
class Faults {
 public:
  void add(std::string_view key, std::string_view problem) {
    list_ += fmt::format("\n  {} {}", quote(key), problem);
  }

  /// True if `value` can be loaded into a tensor of that shape.
  bool check_shape(std::string_view key, const Tensor& value, const Shape& expected) {
    if (!value.has_data()) {
      add(key, "is not a tensor with elements");
      return false;
    }
    if (value.shape() != expected)
      add(key, fmt::format("has shape {}, expected {}", value.shape(), expected));
    return value.shape() == expected;
  }

  void throw_if_any() const {
    require(list_.empty(), "load_state_dict: nothing was loaded, because{}", list_);
  }

 private:
  std::string list_;
};

}  // namespace ebb::nn
