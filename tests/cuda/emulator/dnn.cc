// A model of cuDNN's graph API, for convolutions. Its heuristics propose every engine that Ebb must not take
// before one that it may. No engine takes unequal pads, so that the way round them is tested too.
#include <cudnn.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <set>

#include "cuda/emulator/convolution.h"
#include "cuda/emulator/rules.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using ebb::emulator::Convolution;
using ebb::emulator::expect;
using Name = cudnnBackendAttributeName_t;
using Type = cudnnBackendAttributeType_t;

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  std::vector<cudnnBackendBehaviorNote_t> habits = {};
  int64_t alignment = 4;
  int64_t workspace_bytes = 1000;
  bool is_forbidden = false;
};

const Engine kEngines[] = {
    {.notes = {CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4}, .is_forbidden = true},
    {.notes = {CUDNN_NUMERICAL_NOTE_FFT}, .is_forbidden = true},
    {.notes = {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}, .is_forbidden = true},
    {.notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS},
     .is_forbidden = true},
    {.notes = {CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}, .is_forbidden = true},
    {.notes = {}, .habits = {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION}, .is_forbidden = true},
    {.notes = {}, .workspace_bytes = int64_t{1} << 40, .is_forbidden = true},
    {.notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, .alignment = 16},
    {.notes = {CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP}, .alignment = 16},
    {.notes = {}, .workspace_bytes = 0},
};

struct Descriptor {
  struct Attribute {
    Type type;
    std::string bytes;
  };

  cudnnBackendDescriptorType_t type;
  bool is_final = false;
  std::map<Name, Attribute> attributes = {};
  const Engine* engine = nullptr;     ///< Of an engine, a configuration or a plan.
  const Descriptor* graph = nullptr;  ///< Likewise.

  template <class T>
  std::vector<T> all(Name name, Type wanted) const {
    const auto found = attributes.find(name);
    expect(found != attributes.end(), "cuDNN: a required attribute is not set");
    expect(found->second.type == wanted, "cuDNN: an attribute must have its documented type");
    std::vector<T> values(found->second.bytes.size() / sizeof(T));
    std::memcpy(values.data(), found->second.bytes.data(), found->second.bytes.size());
    return values;
  }
  template <class T>
  T one(Name name, Type wanted) const {
    const std::vector<T> values = all<T>(name, wanted);
    expect(values.size() == 1, "cuDNN: this attribute has one element");
    return values[0];
  }
  std::vector<int64_t> integers(Name name) const { return all<int64_t>(name, CUDNN_TYPE_INT64); }
  const Descriptor& part(Name name) const;
};

std::mutex descriptors_mutex;
auto& living = *new std::set<const void*>;

Descriptor& descriptor_at(const void* handle) {
  const std::lock_guard lock(descriptors_mutex);
  expect(living.contains(handle), "cuDNN: a descriptor must outlive those that refer to it");
  return *static_cast<Descriptor*>(const_cast<void*>(handle));
}

const Descriptor& Descriptor::part(Name name) const {
  const Descriptor& found = descriptor_at(one<void*>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR));
  expect(found.is_final, "cuDNN: a descriptor must be finalised before it is used");
  return found;
}

/// An operation's descriptor, read and checked.
struct Operation {
  explicit Operation(const Descriptor& operation) {
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        read(operation, 2,
             {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA});
        break;
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        read(operation, 0,
             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA});
        break;
      default:
        read(operation, 1,
             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA});
    }
    check_sizes();
  }

  static Operation of_graph(const Descriptor& graph) {
    return Operation(graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS));
  }

  void read(const Descriptor& operation, size_t unknown, std::array<Name, 6> names) {
    const Descriptor& window = operation.part(names[3]);
    const auto type = window.one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE);
    is_double = type == CUDNN_DATA_DOUBLE;
    const auto factor = [&](Name name) {
      return is_double ? operation.one<double>(name, CUDNN_TYPE_DOUBLE)
                       : operation.one<float>(name, CUDNN_TYPE_FLOAT);
    };
    expect(factor(names[4]) == 1 && factor(names[5]) == 0 &&
               window.one<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE) ==
                   CUDNN_CROSS_CORRELATION,
           "cuDNN: the emulator takes only plain cross-correlations");
    c = {.unknown = unknown,
         .steps = window.integers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
         .dilations = window.integers(CUDNN_ATTR_CONVOLUTION_DILATIONS),
         .pads_before = window.integers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
         .pads_after = window.integers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)};
    const size_t axes = window.one<size_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64);
    expect(axes == 2 || axes == 3, "cuDNN: a convolution has two or three spatial axes");
    for (const auto* list : {&c.steps, &c.dilations, &c.pads_before, &c.pads_after})
      expect(list->size() == axes && std::ranges::min(*list) >= 0,
             "cuDNN: each axis needs settings that are not negative");
    for (size_t i = 0; i < 3; ++i) {
      const Descriptor& array = operation.part(names[i]);
      c.sizes[i] = array.integers(CUDNN_ATTR_TENSOR_DIMENSIONS);
      c.strides[i] = array.integers(CUDNN_ATTR_TENSOR_STRIDES);
      ids[i] = array.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64);
      alignment = std::min(alignment, array.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64));
      expect(array.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE) == type,
             "cuDNN: the types must agree");
      expect(c.sizes[i].size() == axes + 2 && c.strides[i].size() == axes + 2 &&
                 std::ranges::min(c.sizes[i]) > 0,
             "cuDNN: a tensor needs a positive size, and a stride, for each axis");
    }
  }

  void check_sizes() const {
    const auto& [x, w, y] = c.sizes;
    expect(x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0,
           "cuDNN: the batches, channels and groups must agree");
    for (size_t axis = 2, i = 0; axis < x.size(); ++axis, ++i) {
      const int64_t slack = x[axis] + c.pads_before[i] + c.pads_after[i] - (w[axis] - 1) * c.dilations[i] - 1;
      expect(slack >= 0 && y[axis] == 1 + slack / c.steps[i],
             "cuDNN: the output must have the size that the window gives");
    }
    for (size_t i = 0; i < 3; ++i) {
      int64_t stride = c.sizes[i][1];
      bool is_packed = c.strides[i][1] == 1;
      for (size_t axis = x.size(); axis-- > 2; stride *= c.sizes[i][axis])
        is_packed &= c.strides[i][axis] == stride;
      expect(is_packed && c.strides[i][0] == stride,
             "cuDNN: the emulator takes only packed tensors with their channels last");
    }
  }

  Convolution c;
  bool is_double = false;
  std::array<int64_t, 3> ids = {};
  int64_t alignment = 16;
};

size_t size_of(Type type) {
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_wide ? 8 : 4;
}

/// Fills in a descriptor that the caller has made.
void fill_in(void* handle, cudnnBackendDescriptorType_t type, const Engine* engine, const Descriptor* graph) {
  Descriptor& descriptor = descriptor_at(handle);
  expect(descriptor.type == type && !descriptor.is_final,
         "cuDNN: a result needs a new descriptor of its type");
  descriptor = {type, true, {}, engine, graph};
}

}  // namespace

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "emulated error"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (ebb::emulator::spoils_capture()) return CUDNN_STATUS_NOT_INITIALIZED;
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* handle) {
  const std::lock_guard lock(descriptors_mutex);
  living.insert(*handle = new Descriptor{type});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  const std::unique_ptr<Descriptor> owned(&descriptor_at(handle));
  const std::lock_guard lock(descriptors_mutex);
  living.erase(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Name name, Type type, int64_t count,
                                       const void* values) {
  Descriptor& descriptor = descriptor_at(handle);
  expect(!descriptor.is_final, "cuDNN: a finalised descriptor cannot be changed");
  descriptor.attributes[name] = {
      type, {static_cast<const char*>(values), static_cast<size_t>(count) * size_of(type)}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = descriptor_at(handle);
  expect(!descriptor.is_final, "cuDNN: a descriptor is finalised once");
  if (descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    descriptor.one<void*>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE);
    Operation::of_graph(descriptor);
  } else if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    descriptor.one<int>(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE);
    descriptor.graph = &descriptor.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  } else if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    descriptor.one<void*>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE);
    const Descriptor& configuration = descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    const Operation operation = Operation::of_graph(descriptor_at(configuration.graph));
    if (operation.alignment < configuration.engine->alignment ||
        operation.c.pads_before != operation.c.pads_after)
      return CUDNN_STATUS_NOT_SUPPORTED;
    descriptor.engine = configuration.engine;
    descriptor.graph = configuration.graph;
  }
  descriptor.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Name name, Type type, int64_t room,
                                       int64_t* count, void* values) {
  const Descriptor& descriptor = descriptor_at(handle);
  expect(descriptor.is_final, "cuDNN: a descriptor must be finalised before it is read");
  const auto give = [&]<class T>(Type documented, const std::vector<T>& items) {
    expect(type == documented, "cuDNN: an attribute must have its documented type");
    *count = std::min<int64_t>(room, std::ssize(items));
    std::copy_n(items.begin(), *count, static_cast<T*>(values));
  };
  auto* const handles = static_cast<void**>(values);
  switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
      *count = std::min<int64_t>(room, std::ssize(kEngines));
      for (int64_t i = 0; i < *count; ++i)
        fill_in(handles[i], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &kEngines[i], descriptor.graph);
      break;
    case CUDNN_ATTR_ENGINECFG_ENGINE:
      *count = 1;
      fill_in(handles[0], CUDNN_BACKEND_ENGINE_DESCRIPTOR, descriptor.engine, descriptor.graph);
      break;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE: give(CUDNN_TYPE_NUMERICAL_NOTE, descriptor.engine->notes); break;
    case CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE: give(CUDNN_TYPE_BEHAVIOR_NOTE, descriptor.engine->habits); break;
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      give(CUDNN_TYPE_INT64, std::vector{descriptor.engine->workspace_bytes});
      break;
    default: expect(false, "cuDNN: the emulator lacks this attribute");
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pack_handle) {
  const Descriptor &plan = descriptor_at(plan_handle), &pack = descriptor_at(pack_handle);
  expect(plan.is_final && pack.is_final, "cuDNN: a descriptor must be finalised before it is used");
  const Engine& engine = *plan.engine;
  expect(!engine.is_forbidden, "cuDNN: this engine breaks one of Ebb's promises");
  Operation operation = Operation::of_graph(descriptor_at(plan.graph));
  operation.c.rounds =
      !operation.is_double && std::ranges::count(engine.notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;

  const auto gpu = ebb::emulator::device();
  const std::vector<int64_t> ids = pack.integers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const std::vector<void*> given =
      pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  std::array<void*, 3> addresses;
  for (size_t i = 0; i < 3; ++i) {
    expect(ids.size() == given.size() && std::ranges::count(ids, operation.ids[i]) == 1,
           "cuDNN: each tensor needs one address");
    addresses[i] = given[std::ranges::find(ids, operation.ids[i]) - ids.begin()];
    expect(reinterpret_cast<intptr_t>(addresses[i]) % operation.alignment == 0,
           "cuDNN: a tensor must be aligned as described");
    gpu->expect_allocated(addresses[i],
                          static_cast<size_t>(operation.c.elements(i)) * (operation.is_double ? 8 : 4));
  }
  void* const workspace = pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR);
  const auto workspace_bytes = static_cast<size_t>(engine.workspace_bytes);
  gpu->expect_allocated(workspace, workspace_bytes);
  ++gpu->counts["convolutions"];
  const cudaError_t status = gpu->queue(handle->stream, [=] {
    std::fill_n(static_cast<uint8_t*>(workspace), workspace_bytes, 0xff);
    operation.is_double ? operation.c.run<double>(addresses) : operation.c.run<float>(addresses);
  });
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}
