#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "bindings.h"

// The fields of options structs by name, so that one binding serves every layer and every optimiser.
namespace ebb::python {

struct Field {
  const char* name;
  std::variant<bool*, int64_t*, double*, std::string*, Ints*, std::vector<double>*,
               std::pair<double, double>*, std::optional<bool>*, std::optional<int64_t>*,
               std::optional<double>*>
      place;

  nb::object get() const;
  /// `owner` starts the message if the value is of the wrong kind.
  void set(std::string_view owner, nb::handle value) const;
};
using Fields = std::vector<Field>;

/// The Field for that member of a struct named `o`.
#define EBB_FIELD(member) \
  Field { #member, &o.member }

/// To and from a dict, in its order. A value that is not a tensor becomes an undefined one.
NamedTensors named_tensors(const nb::dict& items);
nb::dict to_dict(const NamedTensors& tensors);

}  // namespace ebb::python
