// A recurrent layer's walk over the steps, forward and backward.
#include "cpu/sequence/recurrent_op.h"

#include "core/allocator.h"
#include "cpu/denormals.h"
#include "cpu/kernels.h"
#include "cpu/products/gemm.h"
#include "cpu/products/plain_product.h"
#include "cpu/sequence/gates.h"
#include "ops/rules.h"
#include "platform/cancellation.h"

namespace ebb {
namespace {

// Hands out the parts of a scratch area. Without an area it only adds up their sizes.
struct Carver {
  std::byte* area;
  int64_t used = 0;

  template <class T>
  T* take(int64_t count) {
    const int64_t start =
        std::exchange(used, used + round_up(dense_bytes(dtype_of<T>(), {count}), kAlignment));
    return area ? reinterpret_cast<T*>(area + start) : nullptr;
  }
};

enum class Packed : uint8_t { kNever, kAtStart, kAlready };

// Multiplies `rows` vectors of `depth` elements by some of the weight's rows, and adds their bias.
template <class T>
class Projection {
 public:
  Projection(int64_t rows, int64_t depth, int64_t width, const Tensor& weight, const Tensor& bias,
             kernels::Interval columns, Packed packed, bool is_eager, Carver& scratch)
      : weight_(weight), bias_(bias), first_(columns.begin) {
    if (!weight) return;
    product_ = {.rows = rows, .columns = columns.size(), .depth = depth, .c_stride = width};
    product_.a.row_stride = depth;
    if (packed != Packed::kAlready) product_.b = {nullptr, weight.stride(1), weight.stride(0)};
    offset_ = packed == Packed::kAlready ? kernels::packed_size(depth, first_) : first_ * weight.stride(0);
    product_.has_few_rows = is_eager && rows <= kernels::kFewForDots;
    if (std::is_same_v<T, float> && columns.size() > 0) {
      product_.packing = packed == Packed::kNever ? kernels::Packing::kNone : kernels::Packing::kPanels;
      if (packed == Packed::kAtStart)
        packed_ = scratch.take<float>(kernels::packed_size(depth, columns.size()));
      workspace_ = reinterpret_cast<std::byte*>(scratch.take<uint8_t>(kernels::gemm_scratch_bytes(product_)));
    }
  }

  void pack() const {
    if constexpr (std::is_same_v<T, float>) {
      if (!packed_) return;
      kernels::pack_panels({weights(), weight_.stride(1), weight_.stride(0)}, product_.depth,
                           product_.columns, packed_);
    }
  }

  // `results` has a column for every row of the weight.
  void run(const T* vectors, T* results) const {
    const T* bias = bias_ ? bias_.template data<const T>() + first_ : nullptr;
    if constexpr (std::is_same_v<T, float>) {
      kernels::Gemm product = product_;
      product.a.data = vectors;
      product.b.data = packed_ ? packed_ : weights();
      product.c = results + first_;
      product.epilogue.bias = bias;
      kernels::gemm(product, workspace_);
    } else {
      // A plain product's result has no gaps, so a part of the columns is made row by row.
      const int64_t rows = product_.columns == product_.c_stride ? product_.rows : 1;
      for (int64_t r = 0; r < product_.rows; r += rows) {
        kernels::PlainProduct<T>{.rows = rows,
                                 .columns = product_.columns,
                                 .depth = product_.depth,
                                 .a = vectors + r * product_.depth,
                                 .a_row_stride = product_.depth,
                                 .a_column_stride = 1,
                                 .b = weights(),
                                 .b_row_stride = weight_.stride(1),
                                 .b_column_stride = weight_.stride(0),
                                 .bias = bias,
                                 .c = results + r * product_.c_stride + first_}
            .run();
      }
    }
  }

 private:
  const T* weights() const { return weight_.template data<const T>() + offset_; }

  const Tensor& weight_;
  const Tensor& bias_;
  int64_t first_;
  int64_t offset_ = 0;  // Of the first column's weights.
  kernels::Gemm product_;
  float* packed_ = nullptr;
  std::byte* workspace_ = nullptr;
};

// One call's walk over the steps. The running state lives in the outputs that finally hold it.
template <class T>
class Walk {
 public:
  explicit Walk(const Call& call)
      : in_(RecurrentInputs::of(call.in)),
        out_(call.out),
        attrs_(call.attrs.as<RecurrentAttrs>()),
        scratch_{call.scratch} {}

  int64_t scratch_bytes() const { return scratch_.used; }

  void run() {
    for (int64_t b = 0; b < batch_; ++b) {
      require(length(b) >= 0 && length(b) <= steps_, "recurrent: length {} is outside [0, {}]", length(b),
              steps_);
    }
    start(in_.h, out_[1]);
    if (attrs_.cell == Cell::kLstm) start(in_.c, out_[2]);
    if (steps_ == 0) return;
    if (in_.weight_ih) inputs_.run(in_.x.template data<const T>(), projected_);
    states_.pack();
    reset_states_.pack();
    const ThreadLimit limit(shares_recurrent_step(batch_, hidden_, width_) ? 0 : 1);
    for (int64_t i = 0; i < steps_; ++i) {
      if (i % 64 == 63) check_cancelled();
      advance(attrs_.reverse ? steps_ - 1 - i : i);
    }
  }

 private:
  Projection<T> of_state(kernels::Interval columns) {
    const Packed packed = !in_.weight_ih ? Packed::kAlready : steps_ > 1 ? Packed::kAtStart : Packed::kNever;
    return {batch_, hidden_, width_, in_.weight_hh, in_.bias_hh, columns, packed, attrs_.is_eager, scratch_};
  }

  int64_t length(int64_t b) const {
    return in_.lengths ? in_.lengths.template data<const int64_t>()[b] : steps_;
  }

  static void start(const Tensor& given, const Tensor& state) {
    if (given) {
      std::copy_n(given.data<const T>(), state.numel(), state.data<T>());
    } else {
      std::fill_n(state.data<T>(), state.numel(), T(0));
    }
  }

  void advance(int64_t step) {
    states_.run(out_[1].template data<const T>(), from_state_);
    if (resets_first_) {
      apply_gates(/*only_resets=*/true, step, reset_);
      reset_states_.run(reset_, from_state_);
    }
    const bool has_cell = attrs_.cell == Cell::kLstm;
    apply_gates(/*only_resets=*/false, step, has_cell ? out_[2].template data<T>() : nullptr);
    record(step, out_[1], out_[0]);
    if (has_cell) record(step, out_[2], out_[3]);
  }

  void apply_gates(bool only_resets, int64_t step, T* cells) const {
    const double clip = attrs_.clip > 0 ? attrs_.clip : kInfinity;
    const T* const from_input = in_.weight_ih ? projected_ : in_.x.template data<const T>();
    parallel_for_each(batch_, grain_for(0.3 * static_cast<double>(width_)), [&](int64_t b) {
      if (step >= length(b) && !only_resets) return;
      kernels::apply_gates(
          kernels::Gates<T>{attrs_.cell, only_resets, hidden_, from_input + (step * batch_ + b) * width_,
                            from_state_ + b * width_, data_or_null<const T>(in_.peepholes), clip,
                            out_[1].template data<T>() + b * hidden_, cells ? cells + b * hidden_ : nullptr});
    });
  }

  void record(int64_t step, const Tensor& state, const Tensor& sequence) const {
    T* row = sequence.data<T>() + step * batch_ * hidden_;
    std::copy_n(state.data<const T>(), batch_ * hidden_, row);
    for (int64_t b = 0; b < batch_; ++b) {
      if (step >= length(b)) std::fill_n(row + b * hidden_, hidden_, T(0));
    }
  }

  const RecurrentInputs in_;
  const Operands out_;
  const RecurrentAttrs attrs_;
  Carver scratch_;
  const int64_t steps_ = in_.x.size(0);
  const int64_t batch_ = in_.x.size(1);
  const int64_t hidden_ = out_[1].size(1);
  const int64_t width_ = gate_count(attrs_.cell) * hidden_;
  const bool resets_first_ = attrs_.cell == Cell::kGruResetFirst;
  // The gates' columns that do not wait for the reset gate.
  const int64_t early_ = resets_first_ ? 2 * hidden_ : width_;
  T* const projected_ = scratch_.take<T>(in_.weight_ih ? (Dim(steps_) * batch_ * width_).value() : 0);
  T* const from_state_ = scratch_.take<T>(batch_ * width_);
  T* const reset_ = scratch_.take<T>(resets_first_ ? batch_ * hidden_ : 0);
  const Projection<T> inputs_{steps_ * batch_, in_.x.size(2),  width_,          in_.weight_ih, in_.bias_ih,
                              {0, width_},     Packed::kNever, attrs_.is_eager, scratch_};
  const Projection<T> states_ = of_state({0, early_});
  const Projection<T> reset_states_ = of_state({early_, width_});
};

int64_t recurrent_scratch(const Call& call) {
  return visit_real(call.in[0].dtype(), [&]<class T>() { return Walk<T>(call).scratch_bytes(); });
}

void recurrent_kernel(const Call& call) {
  visit_real(call.in[0].dtype(), [&]<class T>() { Walk<T>(call).run(); });
}

Types packed_recurrent_shape(Operands in, const Attributes& attrs) {
  const Cell cell = attrs.as<RecurrentAttrs>().cell;
  return recurrent_types(RecurrentInputs::of(in), cell, in[0].size(2) / gate_count(cell));
}

Cost packed_recurrent_cost(const Usage& usage) {
  const Dim gates = usage.in[0].shape().numel();
  return with_macs(usage, gates * usage.out[1].extent(1), 8 * gates);
}

using enum RecurrentBackward::Input;

// The product that adds to a state's gradient the part that flows through the next step's gates.
kernels::Gemm step_product(const Call& call) {
  const int64_t width = call.in[kWeight].size(0);
  const int64_t hidden = call.in[kWeight].size(1);
  return {.rows = call.in[kOfH].size(0),
          .columns = hidden,
          .depth = width,
          .a = {nullptr, width, 1},
          .packing = kernels::Packing::kPanels,
          .c_stride = hidden,
          .accumulate = true};
}

int64_t packed_bytes(const kernels::Gemm& product) {
  return round_up(dense_bytes(DType::kFloat32, {kernels::packed_size(product.depth, product.columns)}),
                  kAlignment);
}

int64_t backward_scratch(const Call& call) {
  const kernels::Gemm product = step_product(call);
  return packed_bytes(product) + kernels::gemm_scratch_bytes(product);
}

// Row `index` of a row-major tensor; null if there is no tensor.
float* row(const Tensor& x, int64_t index) {
  return x ? x.data<float>() + index * x.sizes().back() : nullptr;
}

void backward_kernel(const Call& call) {
  const auto& attrs = call.attrs.as<RecurrentAttrs>();
  const Operands in = call.in;
  const Tensor none;
  const Tensor& of_input = call.out[0];
  const Tensor& h = call.out[1];
  const Tensor& c = attrs.cell == Cell::kLstm ? call.out[2] : none;
  const Tensor& of_state = attrs.cell == Cell::kGru ? call.out[2] : none;
  std::copy_n(row(in[kOfH], 0), h.numel(), row(h, 0));
  if (c) std::copy_n(row(in[kOfC], 0), c.numel(), row(c, 0));

  kernels::Gemm product = step_product(call);
  auto* packed = reinterpret_cast<float*>(call.scratch);
  kernels::pack_panels({row(in[kWeight], 0), product.columns, 1}, product.depth, product.columns, packed);
  product.b.data = packed;
  product.c = row(h, 0);

  const int64_t steps = of_input.size(0);
  const int64_t batch = product.rows;
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t step = attrs.reverse ? i : steps - 1 - i;
    parallel_for_each(batch, grain_for(0.4 * static_cast<double>(product.depth)), [&](int64_t b) {
      const int64_t r = step * batch + b;
      if (in[kLengths] && step >= in[kLengths].data<const int64_t>()[b]) {
        std::fill_n(row(of_input, r), product.depth, 0.0F);
        if (of_state) std::fill_n(row(of_state, r), product.depth, 0.0F);
        return;
      }
      kernels::reverse_gates({attrs.cell, product.columns, row(in[kFromInput], r), row(in[kFromState], r),
                              row(in[kBefore], r), row(in[kOfOutput], r), row(h, b), row(c, b),
                              row(of_input, r), row(of_state, r)});
    });
    product.a.data = row(of_state ? of_state : of_input, step * batch);
    kernels::gemm(product, call.scratch + packed_bytes(product));
  }
}

constexpr NamedKernel kRecurrentKernels[] = {
    {"recurrent",
     {.run = flushing<recurrent_kernel>,
      .scratch = recurrent_scratch,
      .row_major = positions(0, 3, 4, 5, 6, 7, 8)}},
    {"recurrent_backward",
     {.run = flushing<backward_kernel>, .scratch = backward_scratch, .row_major = kAllPositions}},
};

}  // namespace

constexpr Operator kPackedRecurrent{
    .name = "packed_recurrent",
    .dtypes = only(DType::kFloat32),
    .shape = packed_recurrent_shape,
    .cost = packed_recurrent_cost,
    .kernel = {.run = flushing<recurrent_kernel>, .scratch = recurrent_scratch, .row_major = kAllPositions}};

KernelTable recurrent_kernels() { return kRecurrentKernels; }

}  // namespace ebb
