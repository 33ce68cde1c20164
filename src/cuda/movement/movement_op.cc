#include "cuda/common/operands.h"
#include "cuda/movement/copy.h"
#include "cuda/movement/movement.h"
#include "ops/movement/pad.h"

namespace ebb::cuda {
namespace {

/// Queues the copy as a transposition, if the two have different innermost axes and both are long.
bool try_to_transpose(const Strided<2>& loop, std::byte* to, std::byte* from) {
  constexpr int64_t kItem = 4, kShortest = 16;
  if (loop.strides[0][0] != kItem || loop.strides[0][1] == kItem || loop.sizes[0].value() < kShortest)
    return false;
  for (int axis = 1; axis < loop.rank; ++axis) {
    if (loop.strides[axis][1] != kItem || loop.sizes[axis].value() < kShortest) continue;
    Strided<2> matrices = loop;
    const int64_t rows = loop.sizes[axis].value(), columns = loop.sizes[0].value();
    matrices.sizes[0] = matrices.sizes[axis] = Divider(1);
    matrices.count /= rows * columns;
    run(Transposition{to, from, matrices, rows, columns, loop.strides[axis][0], loop.strides[0][1]});
    return true;
  }
  return false;
}

/// Gathers copies of one dtype. Consecutive ones that have the same layouts share a launch.
class Copier {
 public:
  void add(const Tensor& source, const Tensor& destination) {
    if (destination.numel() == 0 ||
        (source.bytes() == destination.bytes() && same_layout(source, destination)))
      return;
    if (move_.pieces > 0 && (move_.pieces == Move::kMaxPieces || source.sizes() != source_.sizes() ||
                             source.strides() != source_.strides())) {
      finish();
    }
    source_ = source;
    destination_ = destination;
    move_.from[move_.pieces] = source.bytes();
    move_.to[move_.pieces++] = destination.bytes();
  }

  void finish() {
    if (move_.pieces == 0) return;
    const int64_t item = item_size(source_.dtype());
    move_.loop = Loop(destination_.sizes()).add(destination_).add(source_).finish<2>();
    if (move_.pieces > 1 || item != 4 || !try_to_transpose(move_.loop, move_.to[0], move_.from[0])) {
      intptr_t starts = 0;
      for (int i = 0; i < move_.pieces; ++i) starts |= bits_of(move_.to[i]) | bits_of(move_.from[i]);
      move_.bytes = widen_moves(move_.loop, item, starts);
      run(move_);
    }
    move_.pieces = 0;
  }

 private:
  Move move_{};
  Tensor source_, destination_;
};

void fill_with_bits(const Tensor& x, uint64_t bits) {
  run(Fill{x.bytes(), Loop(x.sizes()).add(x).finish<1>(), bits, static_cast<int>(item_size(x.dtype()))});
}

void concat_kernel(const Call& call) {
  const int64_t axis = axis_of(call.attrs);
  Copier copier;
  int64_t position = 0;
  for (const Tensor& x : call.in) {
    copier.add(x, part_of(call.out[0], axis, position, x.size(axis)));
    position += x.size(axis);
  }
  copier.finish();
}

/// Channels-last if any input is, and otherwise row-major.
Ints concat_strides(Operands in, IntList sizes, const Attributes& /*attrs*/) {
  const auto only_channels_last = [](const Tensor& x) { return !x.is_contiguous() && is_channels_last(x); };
  return sizes.size() >= 4 && std::ranges::any_of(in, only_channels_last) ? channels_last_strides(sizes)
                                                                          : Ints();
}

Ints like_first_input(Operands in, IntList sizes, const Attributes& /*attrs*/) {
  return in[0].is_contiguous() || !is_dense(in[0]) ? Ints() : strides_in_order(sizes, memory_order(in[0]));
}

void pad_kernel(const Call& call) {
  static_assert(int{Padding::kReflect} == int(PadMode::kReflect) &&
                int{Padding::kReplicate} == int(PadMode::kReplicate) &&
                int{Padding::kCircular} == int(PadMode::kCircular));
  const auto& attrs = call.attrs.as<PadAttrs>();
  const Tensor& x = call.in[0];
  const Tensor& out = call.out[0];
  const auto item = static_cast<int>(item_size(x.dtype()));
  Padding padding{static_cast<Padding::Mode>(attrs.mode),
                  out.bytes(),
                  x.bytes(),
                  attrs.mode == PadMode::kConstant ? call.in[1].bytes() : nullptr,
                  item,
                  out.numel()};
  const Ints order = memory_order(out);
  for (size_t i = order.size(); i-- > 0;) {
    const int64_t axis = order[i];
    if (out.size(axis) == 1 && x.size(axis) == 1) continue;
    require(padding.rank < kMaxAxes, "pad: {} has more than the {} axes that cuda takes", out.shape(),
            kMaxAxes);
    padding.axes[padding.rank++] = {Divider(out.size(axis)), attrs.before[axis].value(), x.size(axis),
                                    x.stride(axis) * item};
  }
  run(padding);
}

void slice_scatter_kernel(const Call& call) {
  const auto& slice = call.attrs.as<SliceAttrs>();
  copy_unless_same(call.in[0], call.out[0]);
  copy_on_device(call.in[1],
                 part_of(call.out[0], slice.axis, slice.start.value(), slice.length.value(), slice.step));
}

void sequence_kernel(const Call& call) {
  run(Sequence{array_of(call.out[0]), array_of(call.in[0]), array_of(call.in[1]), call.out[0].numel()});
}

void bit_cast_kernel(const Call& call) {
  check(cudaMemcpyAsync(call.out[0].bytes(), call.in[0].bytes(), static_cast<size_t>(call.out[0].nbytes()),
                        cudaMemcpyDeviceToDevice, stream()),
        "bit_cast");
}

constexpr NamedKernel kMovementKernels[] = {
    {"cat", {.run = concat_kernel, .strides = concat_strides}},
    {"pad", {.run = pad_kernel, .strides = like_first_input}},
    {"slice_scatter", {.run = slice_scatter_kernel, .strides = like_first_input, .overwrites = positions(0)}},
    {"arange", {.run = sequence_kernel}},
    {"bit_cast", {.run = bit_cast_kernel, .row_major = positions(0)}},
};

}  // namespace

void copy_on_device(const Tensor& source, const Tensor& destination) {
  if (source.dtype() != destination.dtype()) {
    return run(Conversion{array_of(destination), array_of(source),
                          Loop(destination.sizes()).add(destination).add(source).finish<2>()});
  }
  Copier copier;
  copier.add(source, destination);
  copier.finish();
}

void fill_on_device(const Tensor& value, const Tensor& destination) {
  uint64_t bits = 0;
  cpu_backend().copy(make_view(value, {}, {}), Tensor::borrow(&bits, destination.dtype(), {}));
  fill_with_bits(destination, bits);
}

void fill_with_zeros(const Tensor& x) { fill_with_bits(x, 0); }

KernelTable movement_kernels() { return kMovementKernels; }

}  // namespace ebb::cuda
