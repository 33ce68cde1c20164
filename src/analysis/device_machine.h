#pragma once

#include "analysis/machine.h"
#include "ops/backend.h"

namespace ebb {

/// The limits of the hardware behind a back end: `this_machine()`, or those of a device, which counts as one
/// core. A device is measured once in a process, through its own operators, in about a tenth of a second.
Machine machine_behind(const Backend& backend);

}  // namespace ebb
