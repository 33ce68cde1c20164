#include "cuda/constants.h"

#include <map>

#include "core/overlap.h"
#include "graph/tracer.h"
#include "ops/device.h"
#include "ops/movement/copy.h"

namespace ebb::cuda {
namespace {

/// As a weight, a large constant that only repeats a few numbers would take all its size.
bool is_worth_keeping(const Tensor& x) {
  return x.has_data() && !device_holding(x) && x.numel() > 0 &&
         (x.numel() <= kSmallConstant || !repeats_elements(x));
}

}  // namespace

void keep_constants_on_device(Graph& graph) {
  const size_t count = graph.nodes.size();
  Tracer tracer(graph);
  std::multimap<const std::byte*, std::pair<Tensor, Tensor>> weights;
  const auto weight_for = [&](const Tensor& x) {
    for (auto [at, end] = weights.equal_range(x.bytes()); at != end; ++at) {
      if (same_value(at->second.first, x)) return at->second.second;
    }
    const auto read = [x](std::span<std::byte> bytes) {
      copy_elements(x, Tensor::borrow(bytes.data(), x.dtype(), x.sizes()));
    };
    const Tensor weight = stable_handle(tracer.add_weight({}, type_of(x), read));
    weights.emplace(x.bytes(), std::pair(x, weight));
    return weight;
  };
  for (size_t index = 0; index < count; ++index) {
    Node& node = *graph.nodes[index];
    if (node.op->dynamic) continue;  // It may read its operands on the host.
    for (Tensor& x : node.inputs) {
      if (is_worth_keeping(x)) ++value_of(x = weight_for(x))->uses;
    }
  }
  std::rotate(graph.nodes.begin(), graph.nodes.begin() + static_cast<ptrdiff_t>(count), graph.nodes.end());
}

}  // namespace ebb::cuda
