#pragma once

#include <map>
#include <string_view>

#include "formats/onnx/import/item.h"

// The operators that the importer knows.
namespace ebb::onnx {

class Context;

/// How many inputs a node may have. The first `least` may not be omitted.
struct Arity {
  constexpr Arity(int exactly) : least(exactly), most(exactly) {}
  constexpr Arity(int least, int most) : least(least), most(most) {}

  int least;
  int most;
};
inline constexpr int kMany = 1 << 30;

enum Trait : uint8_t {
  // Normally the importer turns a node's float16 and bfloat16 inputs into float32 before it calls the
  // converter, and gives float32 results the type of the first floating input. The first two traits are the
  // exceptions.

  /// The operator only moves elements. Half inputs are passed as they are, so that a table of weights is not
  /// converted whole, unless one of them has an unrounded float32 value.
  kMoves = 1,
  /// Half inputs are always passed as they are, because the converter chooses its results' types itself, or
  /// hands its inputs to a subgraph or a sequence.
  kSeesHalves = 2,
  /// The one output has the dtype and rank of the first input. So if the node must be deferred, the nodes
  /// after it can still be planned.
  kKeepsRank = 4,
  /// A required input may be an optional without an element.
  kTakesOptionals = 8,
};

/// A row of the table: how to import one version of an ONNX operator. It applies from opset `since` until
/// that of the operator's next row.
struct Converter {
  /// With its domain, unless that is the default one: "Conv", "com.microsoft.Gelu".
  std::string_view name;
  int since;
  /// Calls operators on the inputs, which may be symbolic. It may return more outputs than the node has.
  Items (*convert)(const Context& node);
  Arity inputs = 1;
  /// The attributes that it understands, separated by spaces. A node with any other is refused.
  std::string_view attributes;
  int traits = 0;
  /// Its limits, for docs/onnx-operators.md.
  std::string_view note;

  bool understands(std::string_view attribute) const;
};

using Converters = List<Converter>;

/// Null if the operator, or that version of it, is not supported.
const Converter* find_converter(std::string_view name, int64_t opset);

/// By name, then by first opset.
using ConverterTable = std::map<std::string_view, std::map<int64_t, const Converter*>>;
const ConverterTable& all_converters();

// One for each file of operators/.
Converters attention_converters();
Converters block_weight_converters();
Converters blocked_layout_converters();
Converters control_flow_converters();
Converters convolution_converters();
Converters creation_converters();
Converters elementwise_converters();
Converters indexing_converters();
Converters microsoft_converters();
Converters microsoft_attention_converters();
Converters microsoft_quantized_converters();
Converters movement_converters();
Converters normalization_converters();
Converters packing_converters();
Converters product_converters();
Converters quantization_converters();
Converters recurrent_converters();
Converters reduction_converters();
Converters resize_converters();
Converters sampling_converters();
Converters sequence_converters();
Converters signal_converters();

}  // namespace ebb::onnx
