#pragma once

#include "language/cached_network.h"
#include "language/onnx/exported_step.h"

namespace ebb::language {

/// For training a graph whose attention cannot be rewritten. From a step of the form kWholeText, one that has
/// the usual inputs but no cache: its rows are one text, from the start. Throws MustRunAsWritten if such a
/// pass cannot be planned, or cannot give the logits of every token.
CachedStep whole_text_step(ExportedStep step);

}  // namespace ebb::language
