#pragma once

#include <type_traits>
#include <utility>

namespace ebb {

template <class Signature>
class FunctionRef;

/// A callable as a parameter: two pointers, no allocation, valid for the duration of the call.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
    requires std::is_invocable_r_v<Result, const F&, Args...>
  FunctionRef(const F& callable)
      : callable_(&callable), invoke_([](const void* self, Args... args) -> Result {
          return (*static_cast<const F*>(self))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return invoke_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*invoke_)(const void*, Args...);
};

}  // namespace ebb
