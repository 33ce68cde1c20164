#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)

namespace ebb {

/// Every failure that Ebb reports. The message names the culprit, what was expected and what was found.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The system refused memory for a tensor. Other allocations throw std::bad_alloc. Both can be recovered
/// from.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

class Cancelled : public Error {
 public:
  Cancelled() : Error("the run was cancelled") {}
};

}  // namespace ebb

#pragma GCC visibility pop
