#include "language/onnx/whole_text.h"

#include "core/check.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/view.h"
#include "graph/passes/passes.h"
#include "graph/tracer.h"
#include "runtime/run/replay.h"

namespace ebb::language {

CachedStep whole_text_step(ExportedStep step) {
  const Dim rows = Dim::symbol(kSamplesSymbol);
  step.graph.outputs.resize(1);
  recognize_composites(step.graph);
  for (const auto& node : step.graph.nodes)
    require(!node->op->dynamic, "{} depends on values, so a pass of training cannot be planned",
            describe(*node));
  const Shape& shape = step.graph.outputs[0].second.shape();
  require(shape.numel() == rows * shape.back(),
          "its logits have the shape {}; training needs those of every token", shape);

  CachedStep text{.write_extras = [](TensorList, int64_t, int64_t, bool) {}, .is_one_text = true};
  text.graph.import_bytes = step.graph.import_bytes;
  Tracer tracer(text.graph);
  const Tensor ids = tracer.add_input("ids", {DType::kInt64, {rows}});
  const Tensor places = tracer.add_input("places", {DType::kInt64, {rows, 2}});
  const Tensor wanted = tracer.add_input("wanted", {DType::kInt64, {Dim::symbol("wanted")}});
  Tensors in;
  for (const auto& [name, x] : step.graph.inputs) {
    // What is neither of these two is the mask, or an empty past.
    const Tensor given = same_value(x, step.ids)                           ? ids
                         : step.positions && same_value(x, step.positions) ? select(places, 1, 1)
                                                                           : ones(x.shape(), x.dtype());
    in.push_back(to(reshape(given, x.shape()), x.dtype()));
  }
  const Tensor logits = reshape(replay(step.graph, in)[0], {rows, shape.back()});
  tracer.add_output("logits", to(index_select(logits, 0, wanted), DType::kFloat32));
  return text;
}

}  // namespace ebb::language
