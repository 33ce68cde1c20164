#include "cuda/movement/movement.h"

#include "cuda/common/launch.h"
#include "cuda/movement/halves.h"

namespace ebb::cuda {
namespace {

struct Mover : Move {
  Divider piece_size;

  __device__ void operator()(int64_t item) const {
    const Offsets<2> at = loop.locate(piece_size.split(item));
    move_bytes(to[item] + at[0], from[item] + at[1], bytes);
  }
};

/// A square goes through shared memory, so that both the loads and the stores of a warp are adjacent.
struct Transposer : Transposition {
  static constexpr int kPitch = kWarp + 1;  ///< Puts the elements of a column in different banks.
  static constexpr int64_t kItem = sizeof(uint32_t);

  Divider across, down;  ///< The squares of a matrix.

  __device__ void operator()(int64_t square) const {
    const int64_t left = across.split(square) * kWarp, top = down.split(square) * kWarp;
    const Offsets<2> at = matrices.locate(square);
    uint32_t* const held = shared_memory<uint32_t>();
    const int lane = thread_in_block() % kWarp;
    for (int i = thread_in_block() / kWarp; i < kWarp; i += kBlock / kWarp) {
      if (left + i < columns && top + lane < rows)
        held[i * kPitch + lane] =
            element<uint32_t>(from, at[1] + (left + i) * from_column_stride + (top + lane) * kItem);
    }
    __syncthreads();
    for (int i = thread_in_block() / kWarp; i < kWarp; i += kBlock / kWarp) {
      if (top + i < rows && left + lane < columns)
        element<uint32_t>(to, at[0] + (top + i) * to_row_stride + (left + lane) * kItem) =
            held[lane * kPitch + i];
    }
    __syncthreads();
  }
};

struct Converter : Conversion {
  __device__ void operator()(int64_t item) const {
    const Offsets<2> at = loop.locate(item);
    with_wide_type(from.dtype,
                   [&](auto zero) { store_any(to, at[0], load_any<decltype(zero)>(from, at[1])); });
  }
};

struct Filler : Fill {
  __device__ void operator()(int64_t item) const {
    std::byte* const place = to + loop.locate(item)[0];
    switch (bytes) {
      case 8: element<uint64_t>(place) = bits; break;
      case 4: element<uint32_t>(place) = static_cast<uint32_t>(bits); break;
      case 2: element<uint16_t>(place) = static_cast<uint16_t>(bits); break;
      default: element<uint8_t>(place) = static_cast<uint8_t>(bits);
    }
  }
};

struct Sequencer : Sequence {
  __device__ void operator()(int64_t i) const {
    const int64_t offset = i * item_size(out.dtype);
    if (is_floating(start.dtype))
      return store_any(out, offset,
                       element<double>(start.data) + static_cast<double>(i) * element<double>(step.data));
    // Unsigned, where a product that overflows on the way to a valid sum is defined.
    const uint64_t sum =
        element<uint64_t>(start.data) + static_cast<uint64_t>(i) * element<uint64_t>(step.data);
    store_any(out, offset, static_cast<int64_t>(sum));
  }
};

struct Padder : Padding {
  __device__ void operator()(int64_t item) const {
    std::byte* const to = out + item * bytes;
    int64_t offset = 0;
    for (int axis = 0; axis < rank; ++axis) {
      int64_t position = axes[axis].padded.split(item) - axes[axis].before;
      if (position < 0 || position >= axes[axis].size) {
        if (mode == kConstant) return move_bytes(to, value, bytes);
        position = source_of(position, axes[axis].size);
      }
      offset += position * axes[axis].stride;
    }
    move_bytes(to, x + offset, bytes);
  }

  __device__ int64_t source_of(int64_t outside, int64_t size) const {
    if (mode == kReplicate || size == 1) return outside < 0 ? 0 : size - 1;
    const int64_t period = mode == kReflect ? 2 * (size - 1) : size;
    int64_t phase = outside % period;
    if (phase < 0) phase += period;
    return phase < size ? phase : period - phase;
  }
};

}  // namespace

void run(const Move& move) {
  launch_threads(move.loop.count * move.pieces, Mover{move, Divider(move.loop.count)});
}

void run(const Transposition& transposition) {
  const int64_t across = ceil_div(transposition.columns, kWarp), down = ceil_div(transposition.rows, kWarp);
  launch_blocks(transposition.matrices.count * across * down, kWarp * Transposer::kPitch * Transposer::kItem,
                Transposer{transposition, Divider(across), Divider(down)});
}

void run(const Conversion& conversion) { launch_threads(conversion.loop.count, Converter{conversion}); }
void run(const Fill& fill) { launch_threads(fill.loop.count, Filler{fill}); }
void run(const Sequence& sequence) { launch_threads(sequence.length, Sequencer{sequence}); }
void run(const Padding& padding) { launch_threads(padding.count, Padder{padding}); }

}  // namespace ebb::cuda
