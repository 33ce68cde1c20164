#pragma once

#include <stdexcept>

namespace ebb {

/// Every failure that Ebb reports. The message names the culprit, what was expected and what was found.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace ebb
