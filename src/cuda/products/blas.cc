#include "cuda/products/blas.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>

#include "core/check.h"
#include "cuda/common/strided.h"
#include "cuda/context.h"

namespace ebb::cuda {
namespace {

void check_blas(cublasStatus_t status, std::string_view what) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS: {}: {}", what, cublasLtGetStatusString(status));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

/// Of a, b and the result with its bias, in bytes. No kernel needs more than 16.
using Alignments = std::array<uint32_t, 3>;

uint32_t alignment_of(intptr_t bits) { return 1U << std::countr_zero(static_cast<uintptr_t>(bits | 16)); }

/// cuBLAS takes matrices by columns, so it is asked for the transpose of the result: b^T a^T.
class BlasPlan {
 public:
  BlasPlan(cublasLtHandle_t handle, const BlasProduct& product, const std::byte* bias, Alignments alignments)
      : product_(product),
        type_(product.dtype == DType::kFloat64 ? CUDA_R_64F : CUDA_R_32F),
        operation_(describe_operation(bias)),
        first_(describe_matrices(product.b, product.k, product.n)),
        second_(describe_matrices(product.a, product.m, product.k)),
        result_(describe_matrices({false, product.n, product.m * product.n}, product.m, product.n)),
        algorithm_(choose_algorithm(handle, alignments)) {}

  bool exists() const { return algorithm_.has_value(); }

  void run(cublasLtHandle_t handle, const BlasOperands& operands) const {
    if (operands.bias) set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    const float floats[] = {1, 0};
    const double doubles[] = {1, 0};
    const auto factor = [&](int i) {
      return type_ == CUDA_R_64F ? static_cast<const void*>(doubles + i) : floats + i;
    };
    check_blas(cublasLtMatmul(handle, operation_.get(), factor(0), operands.b, first_.get(), operands.a,
                              second_.get(), factor(1), operands.out, result_.get(), operands.out,
                              result_.get(), &*algorithm_, operands.workspace,
                              static_cast<size_t>(product_.workspace_bytes()), stream()),
               "multiplying");
  }

 private:
  static void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, const auto& value) {
    check_blas(cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof(value)),
               "describing a product");
  }
  static void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, const auto& value) {
    check_blas(cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof(value)), "describing a matrix");
  }
  static void set(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t name,
                  const auto& value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof(value)),
               "limiting algorithms");
  }

  cublasComputeType_t arithmetic() const {
    if (type_ == CUDA_R_64F) return CUBLAS_COMPUTE_64F;
    if (product_.precision == Precision::kTensorFloat32) return CUBLAS_COMPUTE_32F_FAST_TF32;
    return product_.precision == Precision::kBFloat16 ? CUBLAS_COMPUTE_32F_FAST_16BF : CUBLAS_COMPUTE_32F;
  }

  Owned<cublasLtMatmulDesc_t> describe_operation(const std::byte* bias) const {
    cublasLtMatmulDesc_t operation = nullptr;
    check_blas(cublasLtMatmulDescCreate(&operation, arithmetic(), type_), "describing a product");
    Owned<cublasLtMatmulDesc_t> owned(operation, cublasLtMatmulDescDestroy);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA, product_.b.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB, product_.a.column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (bias) {
      set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
    return owned;
  }

  Owned<cublasLtMatrixLayout_t> describe_matrices(const MatrixLayout& given, int64_t rows,
                                                  int64_t columns) const {
    if (!given.column_major) std::swap(rows, columns);
    cublasLtMatrixLayout_t layout = nullptr;
    check_blas(cublasLtMatrixLayoutCreate(&layout, type_, static_cast<uint64_t>(rows),
                                          static_cast<uint64_t>(columns), given.pitch),
               "describing a matrix");
    Owned<cublasLtMatrixLayout_t> owned(layout, cublasLtMatrixLayoutDestroy);
    if (product_.batch > 1) {
      set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(product_.batch));
      set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, given.batch_stride);
    }
    return owned;
  }

  /// By the library's heuristics and never by timing, so that it is the same in every process.
  std::optional<cublasLtMatmulAlgo_t> choose_algorithm(cublasLtHandle_t handle, Alignments alignments) const {
    cublasLtMatmulPreference_t wishes = nullptr;
    check_blas(cublasLtMatmulPreferenceCreate(&wishes), "limiting algorithms");
    const Owned<cublasLtMatmulPreference_t> owned(wishes, cublasLtMatmulPreferenceDestroy);
    set(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(product_.workspace_bytes()));
    // A sum that is split is joined by a second kernel, in order, and not by adding into the result.
    set(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[1]);
    set(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[0]);
    set(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]);
    set(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[2]);
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, operation_.get(), first_.get(), second_.get(), result_.get(),
                                       result_.get(), wishes, 1, &best, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
    check_blas(status, "choosing an algorithm");
    return found > 0 && best.state == CUBLAS_STATUS_SUCCESS ? std::optional(best.algo) : std::nullopt;
  }

  BlasProduct product_;
  cudaDataType_t type_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> first_, second_, result_;
  std::optional<cublasLtMatmulAlgo_t> algorithm_;
};

struct Blas {
  Blas() { check_blas(cublasLtCreate(&handle), "starting"); }

  cublasLtHandle_t handle = nullptr;
  std::mutex mutex;
  std::map<std::tuple<BlasProduct, bool, Alignments>, BlasPlan> plans;
};

/// Never destroyed, since the runtime may have gone before it at exit.
Blas& blas() {
  static Blas& instance = *new Blas;
  return instance;
}

}  // namespace

int64_t BlasProduct::workspace_bytes() const {
  // Room to split each sum into parts, which only products with few results need.
  constexpr int64_t kParts = 32, kLeast = 64 << 10, kMost = 16 << 20;
  const int64_t results = std::min(std::min(m * n, kMost) * batch, kMost);
  return std::clamp(results * item_size(dtype) * std::min(kParts, k / kParts), kLeast, kMost);
}

bool try_to_multiply(const BlasProduct& product, const BlasOperands& operands) {
  constexpr size_t kMostPlans = 4096;
  const int64_t batch_item = product.batch > 1 ? item_size(product.dtype) : 0;
  const Alignments alignments{
      alignment_of(bits_of(operands.a) | product.a.batch_stride * batch_item),
      alignment_of(bits_of(operands.b) | product.b.batch_stride * batch_item),
      alignment_of(bits_of(operands.out) | bits_of(operands.bias) | product.m * product.n * batch_item)};
  auto& [handle, mutex, plans] = blas();
  const std::lock_guard lock(mutex);
  if (plans.size() >= kMostPlans) plans.clear();
  const BlasPlan& plan = plans
                             .try_emplace({product, operands.bias != nullptr, alignments}, handle, product,
                                          operands.bias, alignments)
                             .first->second;
  if (plan.exists()) plan.run(handle, operands);
  return plan.exists();
}

void prepare_blas() { blas(); }

}  // namespace ebb::cuda
