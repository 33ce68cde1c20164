#include "cuda/products/product_op.h"

#include "cuda/elementwise/elementwise_op.h"
#include "cuda/movement/copy.h"
#include "cuda/products/plain_product.h"
#include "ops/products/products.h"

namespace ebb::cuda {
namespace {

/// The stride at which the first `count` axes can be walked as one, if there is any.
std::optional<int64_t> merged_stride(IntList sizes, IntList strides, size_t count) {
  int64_t stride = 0, merged = 1;
  for (size_t axis = count; axis-- > 0; merged *= sizes[axis]) {
    if (sizes[axis] == 1) continue;
    if (merged == 1) stride = strides[axis];
    if (strides[axis] != stride * merged) return std::nullopt;
  }
  return stride;
}

/// With `as_rows`, the leading axes count as more rows of one matrix.
std::optional<MatrixLayout> matrix_layout(IntList sizes, IntList strides, bool as_rows) {
  const size_t rank = sizes.size();
  const std::optional<int64_t> leading = merged_stride(sizes, strides, as_rows ? rank - 1 : rank - 2);
  if (!leading || *leading < 0) return std::nullopt;
  const int64_t rows = as_rows ? product(sizes, 0, std::ssize(sizes) - 1) : sizes[rank - 2],
                columns = sizes.back();
  const int64_t down = as_rows ? *leading : strides[rank - 2], across = strides.back();
  const int64_t batch_stride = as_rows ? 0 : *leading;
  const auto fits = [](int64_t length, int64_t step, int64_t lines, int64_t pitch) {
    return (step == 1 || length == 1) && (lines == 1 || (pitch >= length && pitch <= INT32_MAX));
  };
  if (fits(columns, across, rows, down)) return MatrixLayout{false, rows == 1 ? columns : down, batch_stride};
  if (fits(rows, down, columns, across))
    return MatrixLayout{true, columns == 1 ? rows : across, batch_stride};
  return std::nullopt;
}

/// x with the leading axes of `out`.
Tensor with_batch_of(const Tensor& x, const Tensor& out) {
  const int64_t rank = out.rank();
  return make_view(x, out.shape().with(rank - 2, x.size(-2)).with(rank - 1, x.size(-1)),
                   {broadcast_strides(x, static_cast<size_t>(rank))});
}

/// Of x, or else of `copy`, which is then made.
MatrixLayout layout_for_blas(const Tensor& x, bool as_rows, Tensor& copy, Scratch& scratch) {
  if (const auto own = matrix_layout(x.sizes(), x.strides(), as_rows)) return *own;
  copy = scratch.take_tensor(x.dtype(), x.sizes());
  return *matrix_layout(copy.sizes(), copy.strides(), as_rows);
}

struct Matmul : Product {
  Matmul(const Call& call, Scratch& scratch)
      : Product(call.in[0], call.in[1], call.out[0],
                &call.op == &kBiasedProduct ? call.attrs.as<ProductAttrs>().precision : Precision::kFloat32,
                scratch) {}

  void run(const Call& call) const { Product::run(call.in.size() > 2 ? call.in[2] : Tensor()); }
};

struct Linear : Product {
  Linear(const Call& call, Scratch& scratch)
      : Product(as_matrix(call.in[0]), transposed(call.in[1]), as_matrix(call.out[0]), Precision::kFloat32,
                scratch) {}

  void run(const Call& call) const { Product::run(call.in[2]); }

  static Tensor as_matrix(const Tensor& x) {
    return x.rank() > 1 ? x : make_view(x, {1, x.size(0)}, {{0, x.stride(0)}});
  }
  static Tensor transposed(const Tensor& x) {
    return make_view(x, {x.size(1), x.size(0)}, {{x.stride(1), x.stride(0)}});
  }
};

Types biased_product_shape(Operands in, const Attributes& attrs) {
  require_same_dtype("matmul", in);
  require_bias(in[2], in[1].extent(-1));
  return kMatmul.shape(in.first(2), attrs);
}

constexpr NamedKernel kProductKernels[] = {
    {"matmul", with_scratch<Matmul>()},
    {"linear", with_scratch<Linear>({.row_major = positions(2)})},
    {"biased_product", with_scratch<Matmul>({.row_major = positions(2)})},
};

}  // namespace

constexpr Operator kBiasedProduct{
    .name = "biased_product", .shape = biased_product_shape, .cost = product_cost};

Product::Product(Tensor a, Tensor b, Tensor out, Precision precision, Scratch& scratch)
    : a_(with_batch_of(a, out)), b_(with_batch_of(b, out)), out_(std::move(out)) {
  const auto leading = static_cast<size_t>(out_.rank() - 2);
  // Matrices that share b are one tall matrix.
  const bool as_rows = merged_stride(b_.sizes(), b_.strides(), leading) == 0;
  if (as_rows) b_ = make_view(b, {b.size(-2), b.size(-1)}, {{b.stride(-2), b.stride(-1)}});
  const int64_t matrices = product(out_.sizes(), 0, out_.rank() - 2);
  BlasProduct blas{out_.dtype(), as_rows ? 1 : matrices, (as_rows ? matrices : 1) * out_.size(-2),
                   out_.size(-1), a.size(-1)};
  if (!is_floating(blas.dtype) || blas.k == 0 || std::max({blas.batch, blas.m, blas.n, blas.k}) > INT32_MAX)
    return;
  blas.a = layout_for_blas(a_, as_rows, a_copy_, scratch);
  blas.b = layout_for_blas(b_, false, b_copy_, scratch);
  blas.precision = precision;
  workspace_ = scratch.take(blas.workspace_bytes());
  blas_ = blas;
}

void Product::run(const Tensor& bias) const {
  if (a_copy_) copy_on_device(a_, a_copy_);
  if (b_copy_) copy_on_device(b_, b_copy_);
  if (bias && multiply_by_blas(bias)) return;
  if (!multiply_by_blas({})) multiply_plainly();
  if (bias) compute(Function::kAdd, {out_, bias}, out_);
}

bool Product::multiply_by_blas(const Tensor& bias) const {
  // A kernel's grid has an axis for the batch, which is limited.
  constexpr int64_t kMostMatrices = 65535;
  if (!blas_) return false;
  const int64_t item = item_size(out_.dtype());
  for (int64_t first = 0; first < blas_->batch; first += kMostMatrices) {
    BlasProduct part = *blas_;
    part.batch = std::min(blas_->batch - first, kMostMatrices);
    const BlasOperands operands{(a_copy_ ? a_copy_ : a_).bytes() + first * part.a.batch_stride * item,
                                (b_copy_ ? b_copy_ : b_).bytes() + first * part.b.batch_stride * item,
                                address_of(bias), out_.bytes() + first * part.m * part.n * item, workspace_};
    if (!try_to_multiply(part, operands)) return false;
  }
  return true;
}

void Product::multiply_plainly() const {
  const size_t rank = out_.sizes().size();
  const int64_t item = item_size(out_.dtype());
  Ints of_a = broadcast_strides(a_, rank), of_b = broadcast_strides(b_, rank);
  const int64_t a_step = std::exchange(of_a[rank - 1], 0) * item,
                b_step = std::exchange(of_b[rank - 2], 0) * item;
  cuda::run(PlainProduct{array_of(out_), array_of(a_), array_of(b_),
                         Loop(out_.sizes()).add(out_).add(of_a, item).add(of_b, item).finish<3>(),
                         a_.size(-1), a_step, b_step});
}

KernelTable product_kernels() { return kProductKernels; }

}  // namespace ebb::cuda
