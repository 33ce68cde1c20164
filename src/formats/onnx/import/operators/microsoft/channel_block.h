#pragma once

#include "formats/onnx/wire/proto.h"

namespace ebb::onnx {

inline constexpr std::string_view kBlockedDomain = "com.microsoft.nchwc";
/// The attribute in which each operator of that domain finds how many channels make a block.
inline constexpr std::string_view kChannelBlock = "_channel_block";

/// Adds that attribute to the graph's nodes of the domain. A block is one vector of the CPU that saved the
/// file, 8 or 16 floats, and the file does not record which. So it is worked out from how channels were
/// padded, or else taken from the user. Throws if neither tells, since the other width would run too, and
/// give wrong answers.
void add_channel_block(GraphProto& graph);

}  // namespace ebb::onnx
