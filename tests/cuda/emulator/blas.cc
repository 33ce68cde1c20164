// A model of cuBLASLt. The algorithm that it proposes makes the most of what the caller allows: it needs all
// of the workspace and the alignments that were promised, and it rounds operands wherever it may.
#include <cublasLt.h>

#include <cstring>
#include <vector>

#include "cuda/emulator/device.h"
#include "cuda/emulator/rules.h"

namespace {

using ebb::emulator::device;
using ebb::emulator::expect;

struct Operation {
  cublasComputeType_t arithmetic;
  cudaDataType_t scale_type;
  int32_t transposes[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

/// By columns.
struct Matrices {
  cudaDataType_t type;
  int64_t rows, columns, pitch;
  int32_t count = 1;
  int64_t stride = 0;

  size_t bytes() const {
    return static_cast<size_t>((count - 1) * stride + (columns - 1) * pitch + rows) *
           (type == CUDA_R_64F ? 8 : 4);
  }
};

/// An algorithm, too, is just what it was chosen for.
struct Wishes {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

template <class Model, class Handle>
Model& model_of(Handle handle) {
  expect(handle != nullptr, "cuBLAS: a descriptor must not be null");
  return *reinterpret_cast<Model*>(handle);
}

template <class Handle, class Model>
cublasStatus_t create(Handle* handle, Model model) {
  *handle = reinterpret_cast<Handle>(new Model(model));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Model, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &model_of<Model>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& field, const void* value, size_t bytes) {
  expect(bytes == sizeof(T), "cuBLAS: an attribute must have its documented size");
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t unknown_attribute() {
  expect(false, "cuBLAS: the emulator lacks this attribute");
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

struct Product {
  Operation operation;
  Matrices a, b, d;

  bool transposes(int operand) const { return operation.transposes[operand] == CUBLAS_OP_T; }
  int64_t depth() const { return transposes(0) ? a.rows : a.columns; }

  void check() const {
    expect((transposes(0) ? a.columns : a.rows) == d.rows &&
               (transposes(1) ? b.rows : b.columns) == d.columns &&
               (transposes(1) ? b.columns : b.rows) == depth(),
           "cuBLAS: the sizes of the matrices must agree");
    expect(a.count == d.count && b.count == d.count && d.count <= 65535,
           "cuBLAS: the batches must agree, and fit a grid");
    expect(d.count == 1 || d.stride >= d.pitch * d.columns, "cuBLAS: the results must not overlap");
    expect(a.type == d.type && b.type == d.type && operation.scale_type == d.type &&
               (operation.arithmetic == CUBLAS_COMPUTE_64F) == (d.type == CUDA_R_64F),
           "cuBLAS: the types must be a supported combination");
  }

  template <class T>
  T operand(T x) const {
    if (operation.arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32)
      return ebb::emulator::rounded(static_cast<float>(x), 10);
    if (operation.arithmetic == CUBLAS_COMPUTE_32F_FAST_16BF)
      return ebb::emulator::rounded(static_cast<float>(x), 7);
    return x;
  }

  /// Lines of `depth()` adjacent elements.
  template <class T>
  std::vector<T> gather(const T* data, int64_t lines, int64_t line_stride, int64_t step) const {
    std::vector<T> gathered;
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t k = 0; k < depth(); ++k) gathered.push_back(operand(data[line * line_stride + k * step]));
    }
    return gathered;
  }

  template <class T>
  void run(const void* first, const void* second, void* result) const {
    const auto* const bias =
        operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? static_cast<const T*>(operation.bias) : nullptr;
    const int64_t terms = depth();
    for (int64_t i = 0; i < d.count; ++i) {
      const auto rows = gather(static_cast<const T*>(first) + i * a.stride, d.rows,
                               transposes(0) ? a.pitch : 1, transposes(0) ? 1 : a.pitch);
      const auto columns = gather(static_cast<const T*>(second) + i * b.stride, d.columns,
                                  transposes(1) ? 1 : b.pitch, transposes(1) ? b.pitch : 1);
      for (int64_t column = 0; column < d.columns; ++column) {
        for (int64_t row = 0; row < d.rows; ++row) {
          T sum = 0;
          for (int64_t k = 0; k < terms; ++k) sum += rows[row * terms + k] * columns[column * terms + k];
          static_cast<T*>(result)[i * d.stride + column * d.pitch + row] = bias ? sum + bias[row] : sum;
        }
      }
    }
  }
};

Product product_of(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                   cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  expect(c == d, "cuBLAS: the emulator takes only a C that is D");
  const Product product{model_of<Operation>(operation), model_of<Matrices>(a), model_of<Matrices>(b),
                        model_of<Matrices>(d)};
  product.check();
  return product;
}

bool is_aligned(const void* address, uint32_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

bool are_apart(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  return static_cast<const std::byte*>(a) + a_bytes <= b || static_cast<const std::byte*>(b) + b_bytes <= a;
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "emulated error"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return ebb::emulator::spoils_capture() ? CUBLAS_STATUS_NOT_INITIALIZED : create(handle, 0);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t arithmetic,
                                        cudaDataType_t scale_type) {
  return create(handle, Operation{arithmetic, scale_type});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t pitch) {
  expect(rows > 0 && columns > 0 && pitch >= static_cast<int64_t>(rows),
         "cuBLAS: the leading dimension must cover a column");
  return create(handle, Matrices{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), pitch});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return create(handle, Wishes{});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return destroy<Operation>(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy<Matrices>(handle);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy<Wishes>(handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name, const void* value,
                                              size_t bytes) {
  auto& operation = model_of<Operation>(handle);
  switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(operation.transposes[0], value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(operation.transposes[1], value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(operation.bias, value, bytes);
    default: return unknown_attribute();
  }
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t name, const void* value,
                                                size_t bytes) {
  auto& matrices = model_of<Matrices>(handle);
  switch (name) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return assign(matrices.count, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return assign(matrices.stride, value, bytes);
    default: return unknown_attribute();
  }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t bytes) {
  auto& wishes = model_of<Wishes>(handle);
  switch (name) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return assign(wishes.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return assign(wishes.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return assign(wishes.alignments[0], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return assign(wishes.alignments[1], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return assign(wishes.alignments[2], value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return assign(wishes.alignments[3], value, bytes);
    default: return unknown_attribute();
  }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  const Product product = product_of(operation, a, b, c, d);
  const auto& wishes = model_of<Wishes>(preference);
  expect(wanted > 0, "cuBLAS: at least one algorithm must be asked for");
  expect((wishes.reductions & CUBLASLT_REDUCTION_SCHEME_INPLACE) == 0,
         "cuBLAS: sums must not be joined in place");
  *found = 0;
  // The library need not have an algorithm for every epilogue.
  if (product.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT && product.d.type == CUDA_R_64F)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  results[(*found)++] = {.workspaceSize = wishes.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
  static_assert(sizeof(wishes) <= sizeof(results[0].algo));
  std::memcpy(&results[0].algo, &wishes, sizeof(wishes));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const Product product = product_of(operation, a_layout, b_layout, c_layout, d_layout);
  const bool is_double = product.d.type == CUDA_R_64F;
  const auto factor = [&](const void* x) {
    return is_double ? *static_cast<const double*>(x) : *static_cast<const float*>(x);
  };
  expect(factor(alpha) == 1 && factor(beta) == 0 && c == d, "cuBLAS: the emulator takes only plain products");
  expect(algorithm != nullptr, "cuBLAS: without an algorithm, the choice would depend on addresses");
  Wishes needs;
  std::memcpy(static_cast<void*>(&needs), algorithm, sizeof(needs));
  expect(is_aligned(a, needs.alignments[0]) && is_aligned(b, needs.alignments[1]) &&
             is_aligned(c, needs.alignments[2]) && is_aligned(d, needs.alignments[3]) &&
             is_aligned(product.operation.bias, needs.alignments[3]),
         "cuBLAS: operands must have the alignment that the algorithm was chosen for");
  expect(is_aligned(workspace, 256) && workspace_bytes >= needs.workspace_bytes,
         "cuBLAS: the workspace must be large enough, and aligned to 256 bytes");
  expect(are_apart(a, product.a.bytes(), d, product.d.bytes()) &&
             are_apart(b, product.b.bytes(), d, product.d.bytes()),
         "cuBLAS: the result must not overlap a factor");

  const auto gpu = device();
  gpu->expect_allocated(a, product.a.bytes());
  gpu->expect_allocated(b, product.b.bytes());
  gpu->expect_allocated(d, product.d.bytes());
  gpu->expect_allocated(workspace, workspace_bytes);
  if (product.operation.bias)
    gpu->expect_allocated(product.operation.bias, static_cast<size_t>(product.d.rows) * 4);
  ++gpu->counts["products"];
  const cudaError_t status = gpu->queue(stream, [=] {
    std::memset(workspace, 0xff, workspace_bytes);
    is_double ? product.run<double>(a, b, d) : product.run<float>(a, b, d);
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
