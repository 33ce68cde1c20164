#include "language/onnx/exported_step.h"

#include <cmath>
#include <map>

#include "ebb/ops/products.h"
#include "formats/onnx/import/context.h"
#include "formats/onnx/import/import.h"
#include "formats/onnx/import/link.h"
#include "formats/onnx/import/operators/common.h"
#include "formats/onnx/import/operators/quantization.h"
#include "formats/onnx/import/table.h"
#include "formats/onnx/wire/tensors.h"
#include "ops/products/cached_attention.h"
#include "ops/rules.h"
#include "runtime/plan/footprint.h"

namespace ebb::language {

constexpr Operator kGroupedAttention{.name = "grouped_attention", .shape = same_type, .cost = traffic};

namespace {

using onnx::Dimension;
using onnx::ValueInfoProto;

onnx::Items keep_grouped_attention(const onnx::Context& node) {
  for (size_t index = 11; index < node.items().size(); ++index) {
    if (node.has_input(index)) throw MustRunAsWritten();
  }
  if (node.integer("smooth_softmax", 0) == 1 || !node.flag("causal", true) || node.flag("qk_output") ||
      node.integer("local_window_size", -1) == 0 || !node.has_input(3) || !node.has_input(4)) {
    throw MustRunAsWritten();
  }
  const Dim head_size = node.input(3, 4).extent(3);
  const Dim key_width = node.positive("kv_num_heads") * head_size;
  const Shape widths{node.positive("num_heads") * head_size, key_width, key_width};
  const Dim samples = node.input(0, 3).extent(0);
  const auto rows = [&](size_t index, const Dim& width) {
    const Tensor& x = node.input(index, 3);
    require(may_equal(x.extent(2), width), "input {} is {}, but heads of size {} need a width of {}", index,
            x.shape(), head_size, width);
    return reshape(x, {samples, width});
  };
  Tensors in = node.has_input(1) ? Tensors{rows(0, widths[0]), rows(1, key_width), rows(2, key_width)}
                                 : split_with_sizes(rows(0, widths[0] + 2 * key_width), widths, 1);

  // Input 5 holds each sample's last position, which is that of its one new token.
  const Tensor positions = to(reshape(node.input(node.has_input(9) ? 9 : 5), {samples}), DType::kInt64);
  for (const size_t table : {7, 8})
    in.push_back(node.flag("do_rotary") ? index_select(node.input(table, 2), 0, positions) : Tensor());
  in.insert(in.end(), {node.input(3), node.input(4), node.input(10)});

  const double scale = node.real("scale", 0);
  const CachedAttentionAttrs attrs{.scale = scale != 0 ? scale : 1 / std::sqrt(head_size.value()),
                                   .window = std::max<int64_t>(node.integer("local_window_size", -1), 0),
                                   .soft_cap = std::max(node.real("softcap", 0), 0.0),
                                   .interleaved = node.flag("rotary_interleaved")};
  return {unsqueeze(apply(kGroupedAttention, in, attrs), 1), node.input(3), node.input(4)};
}

void link_with_grouped_attention(onnx::ModelProto& model) {
  static constexpr onnx::Converter kKeep{"com.microsoft.GroupQueryAttention", 1, keep_grouped_attention};
  const auto is_grouped = [](const onnx::NodeProto& node) {
    return node.domain == "com.microsoft" && node.op_type == "GroupQueryAttention";
  };
  // This one says how a window's keys lie in the past, and the past will not be used.
  const auto is_layout = [](const onnx::AttributeProto& attribute) {
    return attribute.name == "sliding_window_cache";
  };
  for (onnx::NodeProto& node : model.graph.nodes) {
    if (is_grouped(node)) std::erase_if(node.attributes, is_layout);
  }
  link(model);
  for (onnx::NodeProto& node : model.graph.nodes) {
    if (is_grouped(node) && !node.function) node.converter = &kKeep;
  }
}

// QLinearMatMul and QGemm have each operand as codes, scale and zero point. QGemm then has a bias, and both
// end with the scale and the zero point of the result.
template <bool kIsGemm>
onnx::Items spell_out_product(const onnx::Context& node) {
  const auto codes = [&](size_t index, std::string_view flag) {
    return kIsGemm && node.flag(flag) ? transpose(node.input(index, 2), 0, 1) : node.input(index);
  };
  const Tensor a = codes(0, "transA"), b = codes(3, "transB");
  const Tensor a_scale = onnx::of_rows(node.input(1), a), b_scale = onnx::of_columns(node.input(4), b);
  Tensor y = matmul(onnx::dequantize(a, a_scale, onnx::of_rows(node.input(2), a)),
                    onnx::dequantize(b, b_scale, onnx::of_columns(node.input(5), b)));
  if (kIsGemm && node.has_input(6)) y = y + onnx::dequantize(node.input(6), a_scale * b_scale, {});
  if (kIsGemm) y = onnx::scaled(y, node.real("alpha", 1));
  const size_t scale = kIsGemm ? 7 : 6;
  if (!node.has_input(scale)) return y;
  return {onnx::quantize(y / to(node.scalar(scale), DType::kFloat32), node.scalar(scale + 1),
                         {node.input(node.has_input(scale + 1) ? scale + 1 : 0).dtype()})};
}

// optimum's merged decoders choose, by an input, between a graph for the first step and one that takes a
// past. The second serves for an empty past too, so it takes the place of the choice.
void take_cache_branch(onnx::GraphProto& graph) {
  const std::vector<std::string> flag{"use_cache_branch"};
  const auto choice = std::ranges::find_if(
      graph.nodes, [&](const onnx::NodeProto& node) { return node.op_type == "If" && node.inputs == flag; });
  if (choice == graph.nodes.end()) return;
  const auto taken = std::ranges::find(choice->attributes, "then_branch", &onnx::AttributeProto::name);
  if (taken == choice->attributes.end() || !taken->graph ||
      taken->graph->outputs.size() != choice->outputs.size())
    return;
  const std::unique_ptr<onnx::GraphProto> branch = std::move(taken->graph);
  for (size_t i = 0; i < branch->outputs.size(); ++i) {
    const std::string &result = branch->outputs[i].name, &output = choice->outputs[i];
    if (result != output)
      branch->nodes.push_back(
          {.name = output, .op_type = "Identity", .inputs = {result}, .outputs = {output}});
  }
  std::vector<onnx::NodeProto> nodes;
  for (onnx::NodeProto& node : graph.nodes) {
    for (onnx::NodeProto& kept : &node == &*choice ? std::span(branch->nodes) : std::span(&node, 1))
      nodes.push_back(std::move(kept));
  }
  graph.nodes = std::move(nodes);
  for (onnx::TensorProto& tensor : branch->initializers) graph.initializers.push_back(std::move(tensor));
  std::erase_if(graph.inputs, [&](const ValueInfoProto& input) { return input.name == flag[0]; });
}

std::string name_in_layer(std::string pattern, size_t layer) {
  const size_t at = pattern.find("%d");
  require(at != std::string::npos, "the name {} has no %d for the layer", quote(pattern));
  return pattern.replace(at, 2, std::to_string(layer));
}

// Finds the roles of a graph's inputs and outputs, and gives them the shapes of a step.
class StepSignature {
 public:
  StepSignature(onnx::GraphProto& graph, const Export& names, StepForm form) : names_(names), form_(form) {
    for (ValueInfoProto& input : graph.inputs) inputs_[input.name] = &input;
    for (const ValueInfoProto& output : graph.outputs) outputs_[output.name] = &output;

    require(inputs_.contains(names.ids), "the model has no input {}", quote(names.ids));
    const Dimension tokens =
        form == StepForm::kWholeText ? Dimension{.name = kSamplesSymbol} : Dimension{.size = 1};
    for (const std::string& name : {names.ids, names.positions}) declare_row(name, tokens);
    declare_row(names.mask, {.name = kTotalSymbol});
    std::vector<ValueInfoProto> wanted{output(names.logits)};
    for (size_t layer = 0; inputs_.contains(name_in_layer(names.pasts[0], layer)); ++layer) {
      for (const size_t kind : {0, 1}) {
        declare_past(pasts.emplace_back(name_in_layer(names.pasts[kind], layer)));
        wanted.push_back(output(name_in_layer(names.presents[kind], layer)));
      }
    }
    require(!pasts.empty(), "the model has no input {}; export it with its cache",
            quote(name_in_layer(names.pasts[0], 0)));
    if (!inputs_.empty())
      fail("the input {} is not supported in a language model", quote(inputs_.begin()->first));
    graph.outputs = std::move(wanted);
  }

  static constexpr const char* kTotalSymbol = "total";
  std::vector<std::string> pasts;

 private:
  const ValueInfoProto& output(const std::string& name) const {
    require(outputs_.contains(name), "the model has no output {}", quote(name));
    return *outputs_.at(name);
  }

  // Takes an input off the list, and sets its number of samples.
  std::vector<Dimension>& shape_of(const std::string& name, size_t rank) {
    require(inputs_.contains(name), "the model has no input {}", quote(name));
    auto& shape = inputs_.extract(name).mapped()->shape;
    require(shape && shape->size() == rank, "the input {} must be declared with {} axes", quote(name), rank);
    Dimension& batch = shape->front();
    require(batch.size < 0 || batch.size == 1, "the input {} has a fixed batch of {}", quote(name),
            batch.size);
    if (batch.size == 1 && form_ == StepForm::kManySamples) throw MustRunAsWritten();
    batch = form_ == StepForm::kManySamples ? Dimension{.name = kSamplesSymbol} : Dimension{.size = 1};
    return *shape;
  }

  void set_length(const std::string& name, Dimension& length, Dimension wanted) const {
    if (length.size >= 0 && form_ == StepForm::kWholeText) throw MustRunAsWritten();
    require(length.size < 0 || length.size == wanted.size, "the input {} has a fixed length of {}",
            quote(name), length.size);
    length = std::move(wanted);
  }

  void declare_row(const std::string& name, Dimension length) {
    if (inputs_.contains(name)) set_length(name, shape_of(name, 2)[1], std::move(length));
  }

  void declare_past(const std::string& name) {
    std::vector<Dimension>& shape = shape_of(name, 4);
    set_length(name, shape[2], {.name = kPastSymbol});
    if (shape[3].size < 0) shape[3] = {.size = names_.head_size};
    require(shape[1].size > 0 && shape[3].size > 0, "the input {} must have a fixed number and size of heads",
            quote(name));
  }

  const Export& names_;
  const StepForm form_;
  std::map<std::string, ValueInfoProto*> inputs_;
  std::map<std::string, const ValueInfoProto*> outputs_;
};

Tensor input_named(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.inputs, name, &NamedTensors::value_type::first);
  return found == graph.inputs.end() ? Tensor() : found->second;
}

}  // namespace

void replace_converters(onnx::ModelProto& model, onnx::Converters converters) {
  for (onnx::NodeProto& node : model.graph.nodes) {
    for (const onnx::Converter& converter : converters) {
      if (node.converter && node.converter->name == converter.name) node.converter = &converter;
    }
  }
}

void spell_out_products(onnx::ModelProto& model) {
  static constexpr onnx::Converter kSpellings[] = {{"QLinearMatMul", 10, spell_out_product<false>},
                                                   {"com.microsoft.QGemm", 1, spell_out_product<true>}};
  replace_converters(model, kSpellings);
}

ExportedStep import_step(const std::string& path, const Export& names, StepForm form, Respelling respell,
                         int64_t memory_limit) {
  const Bindings sizes =
      form == StepForm::kWholeText
          ? Bindings{{kPastSymbol, 0}, {StepSignature::kTotalSymbol, Dim::symbol(kSamplesSymbol)}}
          : Bindings{{StepSignature::kTotalSymbol, Dim::symbol(kPastSymbol) + 1}};
  const bool will_cache = form == StepForm::kManySamples || form == StepForm::kOneSample;
  ExportedStep step;
  std::vector<std::string> pasts;
  step.graph = import_within(memory_limit, [&] {
    const onnx::Source source(path);
    auto model = std::make_shared<onnx::ModelProto>(source.parse());
    take_cache_branch(model->graph);
    will_cache ? link_with_grouped_attention(*model) : link(*model);
    if (respell) respell(*model);
    pasts = StepSignature(model->graph, names, form).pasts;
    return import_linked(
        model,
        [&](const onnx::TensorProto& proto, const std::string& name, Tracer& tracer) {
          return import_tensor(proto, name, source, tracer);
        },
        sizes);
  });
  step.ids = input_named(step.graph, names.ids);
  step.positions = input_named(step.graph, names.positions);
  step.mask = input_named(step.graph, names.mask);
  for (const std::string& name : pasts) step.pasts.push_back(input_named(step.graph, name));

  require(step.graph.outputs.size() == 1 + pasts.size(), "the names of the outputs must differ");
  require(is_integer(step.ids.dtype()), "the input {} is {}; expected integers", quote(names.ids),
          step.ids.dtype());
  const Tensor& logits = step.graph.outputs[0].second;
  require(logits.rank() > 1 && logits.extent(-1).is_static() && logits.size(-1) > 0 &&
              is_floating(logits.dtype()),
          "the output {} is {}; expected a floating score for each token of a fixed vocabulary",
          quote(names.logits), to_string(type_of(logits)));
  return step;
}

}  // namespace ebb::language
