#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "ebb/tensor.h"

// A reader may refuse an input with ebb::Error. Any other exception, like any sanitizer report, is a finding.
namespace ebb::fuzz {

/// The path of a file in memory that holds these bytes until the next call.
const std::string& as_file(const uint8_t* data, size_t size);

/// Aborts unless all the elements of a row-major tensor are in memory that is alive.
void check_elements(const Tensor& x);

}  // namespace ebb::fuzz
