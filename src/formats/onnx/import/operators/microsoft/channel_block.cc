#include "formats/onnx/import/operators/microsoft/channel_block.h"

#include <algorithm>
#include <cstdlib>

#include "core/check.h"
#include "core/flat_map.h"

namespace ebb::onnx {
namespace {

bool is_blocked(const NodeProto& node) { return node.domain == kBlockedDomain; }

/// A filter's outputs are padded to whole blocks, by less than one. So 24 outputs mean blocks of 8, and 20
/// channels that are padded to 32 mean blocks of 16.
std::optional<int64_t> block_shown_by_padding(const GraphProto& graph) {
  FlatMap<std::string_view, int64_t> padded_channels;  // Of filters, and of the images that they make.
  for (const TensorProto& weight : graph.initializers) {
    if (weight.dims.size() == 4) padded_channels[weight.name] = weight.dims[0];
  }
  for (const NodeProto& node : graph.nodes) {
    const size_t source = node.op_type == "Conv" ? 1 : 0;
    if (!is_blocked(node) || node.inputs.size() <= source || node.outputs.empty()) continue;
    const int64_t* found = padded_channels.find(node.inputs[source]);
    if (!found || node.op_type == "ReorderInput") continue;
    const int64_t padded = *found;
    if (padded % 16 == 8) return 8;
    if (node.op_type != "ReorderOutput") padded_channels[node.outputs[0]] = padded;
    for (const AttributeProto& attribute : node.attributes) {
      const bool counts_channels = attribute.name == "channels" && attribute.ints.size() == 1;
      if (counts_channels && padded > 8 && attribute.ints[0] <= padded - 8) return 16;
    }
  }
  return {};
}

int64_t block_stated_by_user() {
  const char* variable = std::getenv("EBB_NCHWC_BLOCK");
  require(
      variable != nullptr,
      "ONNX Runtime saved this file's convolutions (com.microsoft.nchwc) for one kind of CPU, and the file "
      "does not show which. Set EBB_NCHWC_BLOCK to 16 if that CPU had AVX-512 or was an Arm, and otherwise "
      "to 8. Or use the original file, or one saved with ORT_ENABLE_EXTENDED");
  const std::string_view stated = variable;
  require(stated == "8" || stated == "16", "EBB_NCHWC_BLOCK is {}; expected 8 or 16", quote(stated));
  return stated == "8" ? 8 : 16;
}

}  // namespace

void add_channel_block(GraphProto& graph) {
  if (std::ranges::none_of(graph.nodes, is_blocked)) return;
  const std::optional<int64_t> shown = block_shown_by_padding(graph);
  const int64_t block = shown ? *shown : block_stated_by_user();
  for (NodeProto& node : graph.nodes) {
    if (!is_blocked(node)) continue;
    std::erase_if(node.attributes, [](const AttributeProto& old) { return old.name == kChannelBlock; });
    node.attributes.push_back(
        {.name = std::string(kChannelBlock), .kind = AttributeProto::kInt, .ints = {block}});
  }
}

}  // namespace ebb::onnx
