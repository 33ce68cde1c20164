#pragma once

#include <array>

#include "formats/onnx/import/table.h"
#include "formats/onnx/wire/proto.h"
#include "graph/graph.h"
#include "language/network.h"

// An exported decoder takes the keys and values of the *past* positions, and returns the *present* ones,
// which include those of the new tokens. Here it is mostly imported for one new token in each sample of a
// batch. Samples do not affect each other, so the tokens of a prompt can later be passed as so many samples.
namespace ebb::language {

/// What a folder's settings say of its ONNX file.
struct Export {
  std::string file;
  int64_t head_size = 0;  ///< For a file that leaves it open. 0 if it is not known.
  NetworkInfo info;

  std::string ids = "input_ids";
  std::string mask = "attention_mask";
  std::string positions = "position_ids";
  std::string logits = "logits";
  /// For keys and for values, with %d in place of the layer.
  std::array<std::string, 2> pasts = {"past_key_values.%d.key", "past_key_values.%d.value"};
  std::array<std::string, 2> presents = {"present.%d.key", "present.%d.value"};
};

/// The symbols in a step's shapes. The length of the past is also the new token's position.
inline constexpr const char* kSamplesSymbol = "rows";
inline constexpr const char* kPastSymbol = "past";

struct ExportedStep {
  /// Its outputs are the logits, and then the present for each of `pasts`.
  Graph graph;
  Tensor ids;        ///< [samples, 1].
  Tensor positions;  ///< [samples, 1], or undefined.
  Tensor mask;       ///< [samples, past + 1], or undefined. It is all ones, since nothing is padded.
  Tensors pasts;     ///< Each layer's keys and then its values, as [samples, heads, past, head size].
};

/// Thrown where a graph does something that the in-place cache cannot.
struct MustRunAsWritten {};

/// ONNX Runtime's GroupQueryAttention, kept whole until there is a cache for it. Its operands are as those of
/// `cached_attention`, and its attributes too.
extern const Operator kGroupedAttention;
struct GroupedAttention {
  enum Input : uint8_t { kQuery, kKey, kValue, kCos, kSin, kPastKey, kPastValue, kBias };
};

enum class StepForm : uint8_t {
  kAsWritten,  ///< One sample. The graph can run.
  // These two may hold kGroupedAttention, which passes its pasts on as its presents.
  kManySamples,
  kOneSample,
  /// One sample with no past, and with kSamplesSymbol new tokens in place of one.
  kWholeText,
};

/// Changes how the nodes of a linked model will be imported.
using Respelling = void (*)(onnx::ModelProto& model);
/// Each of `converters` takes the place of that of its name.
void replace_converters(onnx::ModelProto& model, onnx::Converters converters);
/// Spells the fused products of a static quantisation out, so that an adapter can reach their results.
void spell_out_products(onnx::ModelProto& model);

/// Reads no large weight. Throws MustRunAsWritten if the file's sizes do not allow the form. `respell` may be
/// null.
ExportedStep import_step(const std::string& path, const Export& names, StepForm form, Respelling respell,
                         int64_t memory_limit);

}  // namespace ebb::language
