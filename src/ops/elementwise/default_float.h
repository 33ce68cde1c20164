#pragma once

#include "ebb/dtype.h"

namespace ebb {

class Recorder;

/// The dtype that integers take where a result must be floating, as in `sqrt` or a division. It is one
/// setting for the process. In a trace it is float32, so that no file's meaning depends on it.
DType default_float();
void set_default_float(DType dtype);

/// The one exception: this thread's tracer while it runs a user's eager code.
const Recorder*& tracer_of_eager_code();

}  // namespace ebb
