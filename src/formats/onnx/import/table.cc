#include "formats/onnx/import/table.h"

#include "formats/onnx/import/ml/converters.h"
#include "platform/once.h"

namespace ebb::onnx {

const ConverterTable& all_converters() {
  return once([] {
    ConverterTable rows;
    for (const Converters family : {attention_converters(),
                                    block_weight_converters(),
                                    control_flow_converters(),
                                    convolution_converters(),
                                    creation_converters(),
                                    elementwise_converters(),
                                    indexing_converters(),
                                    microsoft_converters(),
                                    microsoft_attention_converters(),
                                    movement_converters(),
                                    normalization_converters(),
                                    packing_converters(),
                                    product_converters(),
                                    quantization_converters(),
                                    recurrent_converters(),
                                    reduction_converters(),
                                    resize_converters(),
                                    sampling_converters(),
                                    sequence_converters(),
                                    signal_converters(),
                                    blocked_layout_converters(),
                                    microsoft_quantized_converters(),
                                    encoder_converters(),
                                    feature_converters(),
                                    linear_model_converters(),
                                    text_converters(),
                                    tree_converters()}) {
      for (const Converter& converter : family) rows[converter.name][converter.since] = &converter;
    }
    return rows;
  });
}

bool Converter::understands(std::string_view attribute) const {
  for (size_t start = 0; start < attributes.size();) {
    const size_t end = std::min(attributes.find(' ', start), attributes.size());
    if (attributes.substr(start, end - start) == attribute) return true;
    start = end + 1;
  }
  return false;
}

const Converter* find_converter(std::string_view name, int64_t opset) {
  const auto versions = all_converters().find(name);
  if (versions == all_converters().end()) return nullptr;
  const auto later = versions->second.upper_bound(opset);
  return later == versions->second.begin() ? nullptr : std::prev(later)->second;
}

}  // namespace ebb::onnx
