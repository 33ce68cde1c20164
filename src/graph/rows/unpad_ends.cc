#include "graph/rows/unpad_ends.h"

#include "ebb/ops/creation.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/view.h"
#include "graph/rewrite.h"
#include "ops/apply.h"
#include "ops/elementwise/binary.h"
#include "ops/indexing/indexing.h"
#include "ops/movement/copy.h"
#include "ops/movement/view.h"
#include "ops/products/products.h"
#include "ops/products/span_attention.h"
#include "ops/random/random.h"
#include "ops/reduction/reduction.h"
#include "ops/sizes.h"

namespace ebb {
namespace {

// A *padded* value broadcasts to [batch, length, width]. Its packed form broadcasts to [rows, width].
class EndRewriter {
 public:
  explicit EndRewriter(const Node& indices)
      : spans_(indices.inputs[0]),
        token_of_row_(indices.outputs[0]),
        row_of_token_(indices.outputs[1]),
        batch_(spans_.extent(0)),
        rows_(token_of_row_.extent(0)),
        length_(indices.attrs.as<ShapeAttrs>().shape[1]) {}

  Tensors operator()(const Node& node) const {
    const Tensor found = replacement_for(node);
    return found ? Tensors{reshape(found, node.outputs[0].shape())} : Tensors();
  }

 private:
  Tensor replacement_for(const Node& node) const {
    const Tensors& in = node.inputs;
    if (node.is(kIndexSelect) && axis_of(node.attrs) == 0 && same_value(in[1], token_of_row_)) {
      const Tensor source = produced_by(in[0], kReshape) ? argument_of(in[0], kReshape) : in[0];
      const bool is_padded =
          in[0].rank() == 2 && padded_shape(source) == Shape{batch_, length_, in[0].extent(1)};
      return is_padded && source.rank() <= 3 ? expand(packed(source), node.outputs[0].shape()) : Tensor();
    }
    if (node.is(kSlice) && rows_behind(in[0])) {
      const auto& slice = node.attrs.as<SliceAttrs>();
      if (slice.axis == 1 && slice.start == 0 && slice.length == 1)
        return index_select(rows_behind(in[0]), 0, select(spans_, 1, 2));
    }
    // The packer has unpacked the tokens for these two only if the weights are a mask.
    if (node.is(kMatmul) && rows_behind(in[1]) && in[0].shape() == Shape{batch_, 1, length_})
      return weighted_sums(rows_behind(in[1]), reshape(in[0], {batch_, length_, 1}));
    const Node* const masking = node.is(kSum) ? produced_by(in[0], kMul) : nullptr;
    if (!masking || in[0].rank() != 3 || node.attrs.as<ReduceAttrs>().axes != Ints{1}) return {};
    for (const size_t i : {0, 1}) {
      const Tensor rows = rows_behind(masking->inputs[i]);
      if (rows && masking->inputs[i].shape() == in[0].shape())
        return weighted_sums(rows, masking->inputs[1 - i]);
    }
    return {};
  }

  static Shape padded_shape(const Tensor& x) {
    return Shape(std::max<int64_t>(3 - x.rank(), 0), 1).followed_by(x.shape());
  }

  Tensor packed(const Tensor& x) const {
    const Shape shape = padded_shape(x);
    const Dim& width = shape[2];
    if (shape[0] == 1 && shape[1] == 1) return reshape(x, {1, width});
    if (shape[0] == 1)
      return index_select(reshape(x, {length_, width}), 0, remainder(token_of_row_, sized_length()));
    const Node* const node = producer(x);
    if (node && node->is(kExpand)) return packed(node->inputs[0]);
    if (node && has_one_use(x) && shape[1] == length_) {
      if (const Tensor rows = computed_packed(*node, width)) return rows;
    }
    return index_select(reshape(expand(x, {batch_, length_, width}), {batch_ * length_, width}), 0,
                        token_of_row_);
  }

  /// Undefined unless the node works token by token.
  Tensor computed_packed(const Node& node, const Dim& width) const {
    Tensors in = node.inputs;
    if (node.op->function || node.is(kCopy)) {
      for (Tensor& x : in) x = packed(x);
      return apply(*node.op, in, node.attrs);
    }
    if (node.is(kIndexSelect) && axis_of(node.attrs) == 0 && in[0].rank() == 2 &&
        in[1].shape().numel() == batch_ * length_)
      return index_select(in[0], 0, index_select(flatten(in[1]), 0, token_of_row_));
    if (!node.is(kRandom)) return {};
    RandomAttrs attrs = node.attrs.as<RandomAttrs>();
    attrs.type.shape = {rows_, width};
    return apply(kRandom, in, attrs);
  }

  /// If x is packed rows that have been put back among their padding, those rows.
  Tensor rows_behind(const Tensor& x) const {
    const Node* const lookup =
        produced_by(x, kReshape) ? produced_by(argument_of(x, kReshape), kIndexSelect) : nullptr;
    const bool unpacks = lookup && same_value(lookup->inputs[1], row_of_token_) && x.rank() == 3 &&
                         x.extent(0) == batch_ && x.extent(1) == length_ &&
                         lookup->inputs[0].shape() == Shape{rows_, x.extent(2)};
    return unpacks ? lookup->inputs[0] : Tensor();
  }

  Tensor weighted_sums(const Tensor& rows, const Tensor& weights) const {
    return index_add(zeros({batch_, rows.extent(1)}, rows.dtype()), 0,
                     div(token_of_row_, sized_length(), "floor"), rows * packed(weights));
  }

  Tensor sized_length() const { return apply(kSizes, {}, SizesAttrs{DType::kInt64, {}, {length_}}); }

  const Tensor spans_, token_of_row_, row_of_token_;
  const Dim batch_, rows_, length_;
};

}  // namespace

void unpad_ends(Graph& graph) {
  const auto indices =
      std::ranges::find_if(graph.nodes, [](const auto& node) { return node->is(kTokenIndices); });
  if (indices == graph.nodes.end()) return;
  const EndRewriter rewriter(**indices);
  rewrite(graph, [&](const Node& node) { return rewriter(node); });
}

}  // namespace ebb
