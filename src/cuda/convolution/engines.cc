#include "cuda/convolution/engines.h"

#include <cudnn.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/check.h"
#include "core/layout.h"
#include "cuda/context.h"

namespace ebb::cuda {
namespace {

constexpr int64_t kBestAlignment = 16;
/// What cuDNN calls the input, the weight and the output.
constexpr int64_t kArrayIds[] = {'x', 'w', 'y'};

void check_dnn(cudnnStatus_t status, std::string_view what) {
  if (status != CUDNN_STATUS_SUCCESS) fail("cuDNN: {}: {}", what, cudnnGetErrorString(status));
}

/// An object of cuDNN's graph API: attributes are set, it is finalised, and then attributes can be read.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    check_dnn(cudnnBackendCreateDescriptor(type, &raw), "making a descriptor");
    raw_.reset(raw, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const void* values,
                  int64_t count = 1) {
    check_dnn(cudnnBackendSetAttribute(raw(), name, type, count, values), "setting an attribute");
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, IntList values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), std::ssize(values));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& part) {
    parts_.push_back(part);
    const cudnnBackendDescriptor_t value = part.raw();
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &value);
  }
  /// Keeps what this one refers to alive.
  void keep(const Descriptor& part) { parts_.push_back(part); }

  /// False if the library does not support what is described.
  bool try_to_finalize() const { return cudnnBackendFinalize(raw()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& finalize() {
    check_dnn(cudnnBackendFinalize(raw()), "describing a convolution");
    return *this;
  }

  /// Fills in `values`, or as many of them as there are.
  template <class T>
  std::vector<T> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                     std::vector<T> values) const {
    int64_t count = 0;
    check_dnn(cudnnBackendGetAttribute(raw(), name, type, std::ssize(values), &count, values.data()),
              "reading an attribute");
    values.resize(std::min(static_cast<size_t>(count), values.size()));
    return values;
  }

  /// Up to `most` descriptors that this one gives. The caller has to make them, and cuDNN fills them in.
  std::vector<Descriptor> get_parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                    size_t most) const {
    std::vector<Descriptor> parts;
    std::vector<cudnnBackendDescriptor_t> raws;
    while (parts.size() < most) raws.push_back(parts.emplace_back(type).raw());
    parts.erase(parts.begin() + std::ssize(get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws)), parts.end());
    return parts;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
};

/// A convolution as cuDNN takes it, with two or three spatial axes.
struct Problem {
  Problem(const Convolution& c, bool may_round, int64_t alignment)
      : unknown(c.unknown),
        dtype(c.dtype == DType::kFloat64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
        may_round(may_round),
        alignment(alignment),
        sizes{{{c.sweep.images, c.groups * c.inputs},
               {c.groups * c.outputs, c.inputs},
               {c.sweep.images, c.groups * c.outputs}}} {
    const SweepAxis& depth = c.sweep.axes[0];
    const bool is_flat =
        depth.input.value() == 1 && depth.output.value() == 1 && depth.taps == 1 && depth.pad_before == 0;
    for (const SweepAxis& axis : std::span(c.sweep.axes).subspan(is_flat ? 1 : 0)) {
      const int64_t input = axis.input.value(), output = axis.output.value(), stride = axis.stride.value();
      sizes[0].push_back(input);
      sizes[1].push_back(axis.taps);
      sizes[2].push_back(output);
      strides.push_back(stride);
      dilations.push_back(axis.dilation);
      pads_before.push_back(axis.pad_before);
      // Any pad from `least` on, short of a further stride, gives the same windows. More engines take equal
      // pads.
      const int64_t least = axis.source(output - 1, axis.taps - 1) + 1 - input;
      pads_after.push_back(std::clamp(axis.pad_before, least, least + stride - 1));
    }
  }

  bool crops() const { return std::min(std::ranges::min(pads_before), std::ranges::min(pads_after)) < 0; }
  auto operator<=>(const Problem&) const = default;

  Convolution::Unknown unknown;
  cudnnDataType_t dtype;
  bool may_round;
  int64_t alignment;
  std::array<std::vector<int64_t>, 3> sizes;  ///< Of the input, the weight and the output.
  std::vector<int64_t> strides, dilations, pads_before, pads_after;
};

Descriptor describe_array(const Problem& problem, size_t index) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &problem.dtype)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, problem.sizes[index])
      .set(CUDNN_ATTR_TENSOR_STRIDES, channels_last_strides(problem.sizes[index]))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {kArrayIds[index]})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {problem.alignment})
      .finalize();
}

Descriptor describe_window(const Problem& problem) {
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &problem.dtype)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {std::ssize(problem.strides)})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, problem.pads_before)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, problem.pads_after)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, problem.dilations)
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, problem.strides)
      .finalize();
}

/// Not yet finalised.
Descriptor describe_operation(const Problem& problem) {
  struct Names {
    cudnnBackendDescriptorType_t operation;
    cudnnBackendAttributeName_t arrays[3], window, alpha, beta;
  };
  constexpr Names kByUnknown[] = {
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
        CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA}};
  const Names& names = kByUnknown[problem.unknown];
  Descriptor operation(names.operation);
  for (size_t i = 0; i < 3; ++i) operation.set(names.arrays[i], describe_array(problem, i));
  operation.set(names.window, describe_window(problem));
  const auto set_factor = [&](cudnnBackendAttributeName_t name, double value) {
    const auto narrow = static_cast<float>(value);
    problem.dtype == CUDNN_DATA_DOUBLE ? operation.set(name, CUDNN_TYPE_DOUBLE, &value)
                                       : operation.set(name, CUDNN_TYPE_FLOAT, &narrow);
  };
  set_factor(names.alpha, 1);
  set_factor(names.beta, 0);
  return operation;
}

bool is_acceptable(const Descriptor& configuration, const Problem& problem) {
  const Descriptor engine =
      configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  const auto is_harmless = [&](cudnnBackendNumericalNote_t note) {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP: return true;
      // On float32, tensor cores mean TF32.
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return problem.may_round || problem.dtype == CUDNN_DATA_DOUBLE;
      default: return false;
    }
  };
  const auto notes = engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  // An engine that is compiled on demand is slow to make, and its code would have to outlive every graph.
  const auto habits = engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                 std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  return std::ranges::all_of(notes, is_harmless) &&
         std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

struct EnginePlan {
  Descriptor plan;
  int64_t workspace_bytes;
};

/// Enough for an engine to copy all three arrays to another layout, and more for small ones.
int64_t most_workspace(const Problem& problem) {
  int64_t elements = 0;
  for (const auto& sizes : problem.sizes) elements += product(sizes, 0, std::ssize(sizes));
  return (int64_t{16} << 20) + 2 * elements * (problem.dtype == CUDNN_DATA_DOUBLE ? 8 : 4);
}

std::optional<EnginePlan> choose_engine(cudnnHandle_t handle, const Problem& problem) {
  constexpr size_t kMostProposals = 128;
  if (problem.crops()) return std::nullopt;
  const Descriptor operation = describe_operation(problem);
  if (!operation.try_to_finalize()) return std::nullopt;
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &handle);
  if (!graph.try_to_finalize()) return std::nullopt;

  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
    if (!heuristics.try_to_finalize()) continue;
    for (const Descriptor& configuration : heuristics.get_parts(
             CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostProposals)) {
      if (!is_acceptable(configuration, problem)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.keep(heuristics);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
          .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &handle);
      if (!plan.try_to_finalize()) continue;
      const int64_t bytes =
          plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, {0}).at(0);
      if (bytes <= most_workspace(problem)) return EnginePlan{plan, bytes};
    }
  }
  return std::nullopt;
}

/// A handle serves one thread at a time.
struct Engines {
  Engines() { check_dnn(cudnnCreate(&handle), "starting"); }

  /// Under the mutex.
  const std::optional<EnginePlan>& plan_for(const Problem& problem) {
    constexpr size_t kMostPlans = 4096;
    if (const auto known = plans.find(problem); known != plans.end()) return known->second;
    if (plans.size() >= kMostPlans) plans.clear();
    return plans.emplace(problem, choose_engine(handle, problem)).first->second;
  }

  cudnnHandle_t handle = nullptr;
  std::mutex mutex;
  std::map<Problem, std::optional<EnginePlan>> plans;
};

/// Never destroyed, since the runtime may have gone before it at exit.
Engines& engines() {
  static Engines& instance = *new Engines;
  return instance;
}

}  // namespace

std::optional<int64_t> engine_workspace(const Convolution& convolution, bool may_round) {
  const std::lock_guard lock(engines().mutex);
  const std::optional<EnginePlan>& found = engines().plan_for({convolution, may_round, kBestAlignment});
  return found ? std::optional(found->workspace_bytes) : std::nullopt;
}

bool try_to_convolve(const Convolution& convolution, bool may_round, const ConvolutionArrays& arrays,
                     std::byte* workspace, int64_t workspace_bytes) {
  const bool is_aligned =
      (bits_of(arrays.input) | bits_of(arrays.weight) | bits_of(arrays.output)) % kBestAlignment == 0;
  const std::lock_guard lock(engines().mutex);
  const std::optional<EnginePlan>& found = engines().plan_for(
      {convolution, may_round, is_aligned ? kBestAlignment : item_size(convolution.dtype)});
  if (!found || found->workspace_bytes > workspace_bytes) return false;
  void* const addresses[] = {arrays.input, arrays.weight, arrays.output};
  Descriptor operands(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  operands.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kArrayIds)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses, 3)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace)
      .finalize();
  check_dnn(cudnnSetStream(engines().handle, stream()), "choosing the stream");
  check_dnn(cudnnBackendExecute(engines().handle, found->plan.raw(), operands.raw()), "convolving");
  return true;
}

void prepare_engines() { engines(); }

}  // namespace ebb::cuda
