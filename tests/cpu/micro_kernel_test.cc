// The table of micro-kernels and their driver. Plain models stand in for the instructions and the tiles that
// this CPU lacks.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <span>

#include "core/threads/parallel.h"
#include "cpu/products/amx/amx.h"
#include "cpu/products/amx/bytes_kernel.h"
#include "cpu/products/driver.h"
#include "cpu/products/gemm.h"
#include "cpu/products/integer_gemm.h"
#include "cpu/products/micro/avx512_vnni.h"
#include "cpu/products/micro/avx_vnni.h"
#include "cpu/products/micro/neon_dot.h"
#include "platform/instruction_set.h"
#include "room.h"
#include "tile_model.h"

namespace ebb::kernels {
namespace {

class MicroKernelTest : public testing::Test {
 protected:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % static_cast<uint64_t>(limit)); }

  /// One time in three, only the values at which an instruction would saturate.
  std::vector<uint8_t> any_bytes(int64_t count) {
    constexpr uint8_t kExtremes[] = {0, 127, 128, 255};
    const bool is_extreme = below(3) == 0;
    std::vector<uint8_t> bytes(static_cast<size_t>(count));
    for (uint8_t& byte : bytes) byte = is_extreme ? kExtremes[below(4)] : static_cast<uint8_t>(below(256));
    return bytes;
  }

  /// Half the time, signed bytes so small that a saturating instruction is exact, or would be but for one.
  std::vector<uint8_t> any_weights(int64_t count, bool is_signed) {
    std::vector<uint8_t> bytes = any_bytes(count);
    if (count == 0 || below(2) == 0) return bytes;
    const int zero = is_signed ? 0 : 128;
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(zero + std::clamp(byte - 128, -64, 64));
    if (below(2) == 0) bytes[below(count)] = static_cast<uint8_t>(zero + (below(2) ? 65 : -65));
    return bytes;
  }

  std::vector<float> any_floats(int64_t count) {
    std::vector<float> values(static_cast<size_t>(count));
    for (float& value : values) value = static_cast<float>(below(2001) - 1000) / 1000;
    return values;
  }

  void check_bytes(const MicroKernel& kernel, int64_t rows, int64_t columns, int64_t depth, int threads) {
    SCOPED_TRACE(testing::Message() << kernel.name << ": " << rows << " x " << columns << " x " << depth);
    const int64_t groups = below(4) == 0 ? 3 : 1, width = groups * columns;
    const bool is_signed = below(2) == 0;
    const auto a = any_bytes(groups * rows * depth), b = any_weights(depth * width, is_signed),
               zeros = any_bytes(width);
    const Bytes left{a.data(), static_cast<uint8_t>(below(256)), below(2) == 0};
    const ByteMatrix right{b.data(), width, 1, below(2) ? zeros.data() : nullptr, 1, is_signed};

    const int64_t size = packed_weights_bytes(kernel, depth, columns);
    Room packed(groups * size);
    for (int64_t group = 0; group < groups; ++group) {
      ByteMatrix part = right;
      part.data += depth > 0 ? group * columns : 0;
      if (part.zero_points) part.zero_points += group * columns;
      pack_weights(kernel, {.bytes = part}, depth, columns, packed.data() + group * size);
    }
    const auto gather = [&](int64_t group, Interval some, uint8_t* to) {
      std::copy_n(a.data() + (group * rows + some.begin) * depth, some.size() * depth, to);
    };
    constexpr int32_t kUntouched = 0x55555555;
    std::vector<int32_t> c(static_cast<size_t>(rows * (width + 1)), kUntouched);
    IntegerGemm product{rows, columns, depth, groups, left};
    if (groups > 1) product.gather.emplace(gather);
    product.packed_b = reinterpret_cast<const int32_t*>(packed.data());
    product.c = {c.data(), width + 1};
    product.kernel = &kernel;
    const ThreadLimit limit(threads);
    integer_gemm(product, Room(integer_gemm_scratch(product)).data());

    const int flip = left.is_signed ? 0x80 : 0;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < width; ++j) {
        const uint8_t* const row = a.data() + (j / columns * rows + i) * depth;
        int32_t sum = 0;
        for (int64_t k = 0; k < depth; ++k)
          sum += ((row[k] ^ flip) - (left.zero_point ^ flip)) * right.centred(k, j);
        ASSERT_EQ(c[i * (width + 1) + j], sum) << "at " << i << ", " << j;
      }
      ASSERT_EQ(c[i * (width + 1) + width], kUntouched);
    }
  }

  void check_bytes(const MicroKernel& kernel) {
    for (int64_t rows = 0; rows <= kernel.tile_rows + 3; ++rows) {
      for (int64_t columns = 1; columns <= kernel.panel_width + 2; ++columns)
        ASSERT_NO_FATAL_FAILURE(check_bytes(kernel, rows, columns, below(14), 1));
    }
    for (const int threads : {1, 2, 3, 16, 128})
      ASSERT_NO_FATAL_FAILURE(check_bytes(kernel, 20 + below(300), 1 + below(140), 1 + below(150), threads));
    check_bytes(kernel, 5, 70, 3001, 2);
  }

  void check_blocks(const MicroKernel& kernel, int64_t rows, int64_t columns, int64_t depth);

  std::mt19937_64 random_{1};
};

TEST_F(MicroKernelTest, EveryByteKernelOfThisCpuIsExact) {
  const auto kernels = runnable_micro_kernels(Arithmetic::kBytes);
  ASSERT_FALSE(kernels.empty());
  for (const MicroKernel* kernel : kernels) {
    RecordProperty(kernel->name, "ran");
    check_bytes(*kernel);
  }
}

// Operands whose sums over some run of steps lie just within 16 bits, or just beyond, among small ones.
TEST_F(MicroKernelTest, SumsAtTheEdgeOfSixteenBitsAreExact) {
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t rows = 6 + below(20), columns = 1 + below(70), depth = 4 * (8 + below(70));
    const int64_t terms = 16 << below(3), first = below(2) ? below(depth) : below(depth) / terms * terms;
    const int weight = (below(2) ? 1 : -1) * static_cast<int>(16 + below(49));
    const int size = static_cast<int>(32767 / terms / std::abs(weight) + below(2));
    const int zero = static_cast<int>(size + below(256 - size)),
              sign = zero + size < 256 && below(2) ? 1 : -1;
    const auto weight_zero = static_cast<uint8_t>(64 + below(128));
    const int64_t spread = 1 + 2 * below(3);
    std::vector<uint8_t> a(rows * depth), b(depth * columns);
    for (uint8_t& byte : a)
      byte = static_cast<uint8_t>(std::clamp<int64_t>(zero + below(spread) - spread / 2, 0, 255));
    for (uint8_t& byte : b) byte = static_cast<uint8_t>(weight_zero + below(spread) - spread / 2);
    const int64_t row = below(rows), column = below(columns);
    for (int64_t k = first; k < std::min(depth, first + 2 * terms); ++k) {
      a[row * depth + k] = static_cast<uint8_t>(zero + sign * size);
      b[k * columns + column] = static_cast<uint8_t>(weight_zero + weight);
    }
    const ByteMatrix right{b.data(), columns, 1, &weight_zero, 0, false};
    for (const MicroKernel* kernel : runnable_micro_kernels(Arithmetic::kBytes)) {
      Room packed(packed_weights_bytes(*kernel, depth, columns));
      pack_weights(*kernel, {.bytes = right}, depth, columns, packed.data());
      std::vector<int32_t> found(rows * columns), expected(rows * columns);
      IntegerGemm product{rows, columns, depth, 1, {a.data(), static_cast<uint8_t>(zero)}};
      product.packed_b = reinterpret_cast<const int32_t*>(packed.data());
      product.c = {found.data(), columns};
      product.kernel = kernel;
      integer_gemm(product, Room(integer_gemm_scratch(product)).data());
      for (int64_t n = 0; n < rows * columns; ++n) {
        for (int64_t k = 0; k < depth; ++k)
          expected[n] += (a[n / columns * depth + k] - zero) * right.centred(k, n % columns);
      }
      ASSERT_TRUE(found == expected) << kernel->name << ", trial " << trial;
    }
  }
}

TEST_F(MicroKernelTest, PlainModelOfAvx512Vnni) { check_bytes(*dot_kernel<PlainModel<Avx512Vnni>>()); }
TEST_F(MicroKernelTest, PlainModelOfAvxVnni) { check_bytes(*dot_kernel<PlainModel<AvxVnni>>()); }
TEST_F(MicroKernelTest, PlainModelOfNeonDot) { check_bytes(*dot_kernel<PlainModel<NeonDot>>()); }
TEST_F(MicroKernelTest, PlainModelOfAmx) { check_bytes(*TileBytes<TileModel>::kernel()); }

TEST_F(MicroKernelTest, OnlyAProvenKernelIsChosenUnasked) {
  const std::string_view chosen = micro_kernel(Arithmetic::kBytes).name;
  EXPECT_EQ(chosen == AvxVnni::kName, is_requested(Extension::kAvxVnni));
  EXPECT_EQ(chosen == Avx512Vnni::kName, has_extension(Extension::kAvx512Vnni) && !uses_amx());
  EXPECT_EQ(chosen == NeonDot::kName, has_extension(Extension::kNeonDot));
}

/// 32 steps of a row or column, as bytes that share a scale.
struct Quantised {
  static constexpr int64_t kSteps = 32;

  /// From the first row of `values`.
  explicit Quantised(Matrix values) {
    for (int64_t k = 0; k < kSteps; ++k) scale = std::max(scale, std::abs(*values.from(0, k).data) / 127);
    for (int64_t k = 0; k < kSteps; ++k)
      bytes[k] = static_cast<int8_t>(std::lround(*values.from(0, k).data / scale));
  }

  float dot(const Quantised& other) const {
    int32_t sum = 0;
    for (int64_t k = 0; k < kSteps; ++k) sum += bytes[k] * other.bytes[k];
    return static_cast<float>(sum) * scale * other.scale;
  }

  float scale = 1e-30F;
  int8_t bytes[kSteps];
};

thread_local bool are_tiles_configured = false;

/// A micro-kernel for block-quantised weights, with a tile of any size, whose registers each thread must set
/// up. It also checks what the driver promises.
template <int kRows, int kWidth, int kUnit, int kFewPanels>
struct BlockModel {
  static constexpr int64_t kSteps = Quantised::kSteps;

  static int64_t column_bytes(int64_t depth) { return depth / kSteps * int64_t{sizeof(Quantised)}; }

  static void pack_panel(const Weights& b, Interval steps, Interval columns, int64_t stride,
                         std::byte* panel) {
    EXPECT_EQ(steps.begin % kSteps, 0);
    for (int64_t k = 0; k < steps.size() / kSteps; ++k) {
      for (int64_t j = 0; j < columns.size(); ++j) {
        new (panel + (k * stride + j) * sizeof(Quantised))
            Quantised(b.floats.from(steps.begin + k * kSteps, columns.begin + j).transposed());
      }
    }
  }

  // Rows lie side by side in whole tiles, as AMX wants them.
  static int64_t block_bytes(int64_t rows, int64_t /*segments*/, int64_t depth) {
    return round_up(rows, kRows) * column_bytes(depth);
  }

  static void pack_rows(PanelProduct& p) {
    for (int64_t k = 0; k < p.depth / kSteps; ++k) {
      for (int64_t i = 0; i < p.rows; ++i) {
        new (p.packed_rows + (k * round_up(p.rows, kRows) + i) * sizeof(Quantised))
            Quantised(p.a.from(i, k * kSteps));
      }
    }
  }

  static void multiply_panels(const PanelProduct& p) {
    EXPECT_TRUE(are_tiles_configured);
    EXPECT_EQ(p.first_row % kRows, 0);
    const auto* const a = reinterpret_cast<const Quantised*>(p.packed_rows);
    for (int64_t j = 0; j < p.columns; ++j) {
      const auto* const panel = static_cast<const std::byte*>(p.b) + j / kWidth * p.panel_bytes;
      const auto* const b = reinterpret_cast<const Quantised*>(panel) + j % kWidth;
      for (int64_t i = 0; i < p.rows; ++i) {
        float sum = 0;
        for (int64_t k = 0; k < p.depth / kSteps; ++k)
          sum += a[k * round_up(p.rows, kRows) + i].dot(b[k * p.b_stride]);
        float& c = p.c[i * p.c_stride + j];
        c = sum + (p.accumulate ? c : 0) + (p.epilogue.bias ? p.epilogue.bias[j] : 0);
      }
    }
  }

  static void multiply(const PanelProduct& p) {
    EXPECT_LE(p.columns, kWidth);
    multiply_panels(p);
  }

  static void multiply_few(const PanelProduct& p) {
    EXPECT_TRUE(p.rows <= 2 && (kFewPanels == 1 || p.columns == kFewPanels * kWidth));
    multiply_panels(p);
  }

  static constexpr MicroKernel kKernel{.name = "blocks",
                                       .tile_rows = kRows,
                                       .panel_width = kWidth,
                                       .column_unit = kUnit,
                                       .longest_chain = 8 * kSteps,
                                       .depth_unit = kSteps,
                                       .column_bytes = column_bytes,
                                       .pack_panel = pack_panel,
                                       .block_bytes = block_bytes,
                                       .pack_rows = pack_rows,
                                       .multiply = multiply,
                                       .multiply_few = multiply_few,
                                       .few_rows = 2,
                                       .few_panels = kFewPanels,
                                       .enter = [] { are_tiles_configured = true; },
                                       .leave = [] { are_tiles_configured = false; }};
};

void MicroKernelTest::check_blocks(const MicroKernel& kernel, int64_t rows, int64_t columns, int64_t depth) {
  SCOPED_TRACE(testing::Message() << "tile " << kernel.tile_rows << " x " << kernel.panel_width << ": "
                                  << rows << " x " << columns << " x " << depth);
  const auto a = any_floats(rows * depth), b = any_floats(depth * columns), bias = any_floats(columns);
  const Matrix left{a.data(), depth}, right{b.data(), columns};
  Room packed(packed_weights_bytes(kernel, depth, columns));
  pack_weights(kernel, {right}, depth, columns, packed.data());
  const auto run = [&](Interval some, int threads) {
    const ThreadLimit limit(threads);
    std::vector<float> c(static_cast<size_t>(some.size() * columns), NAN);
    const Gemm g{.rows = some.size(),
                 .columns = columns,
                 .depth = depth,
                 .a = left.from(some.begin, 0),
                 .b = {reinterpret_cast<const float*>(packed.data())},
                 .packing = Packing::kPanels,
                 .c = c.data(),
                 .c_stride = columns,
                 .epilogue = {bias.data()},
                 .kernel = &kernel};
    gemm(g, Room(gemm_scratch_bytes(g)).data());
    return c;
  };
  const std::vector<float> c = run({0, rows}, 1);
  EXPECT_FALSE(are_tiles_configured);
  for (const int threads : {2, 5, 128}) ASSERT_TRUE(run({0, rows}, threads) == c) << threads << " threads";
  const int64_t row = below(rows);
  ASSERT_TRUE(std::ranges::equal(run({row, row + 1}, 2), std::span(c).subspan(row * columns, columns)));

  std::vector<double> sums(c.size());
  for (int64_t k = 0; k < depth; k += Quantised::kSteps) {
    std::vector<Quantised> weights;
    for (int64_t j = 0; j < columns; ++j) weights.emplace_back(right.from(k, j).transposed());
    for (int64_t i = 0; i < rows; ++i) {
      const Quantised inputs(left.from(i, k));
      for (int64_t j = 0; j < columns; ++j) sums[i * columns + j] += inputs.dot(weights[j]);
    }
  }
  for (size_t n = 0; n < c.size(); ++n)
    ASSERT_NEAR(c[n], sums[n] + bias[n % bias.size()], 1e-7 * static_cast<double>(depth + 10)) << "at " << n;
}

// The tiles of float32 on AVX-512, AVX2 and NEON, of paired products on AVX-512, and of AMX.
TEST_F(MicroKernelTest, TheDriverServesBlockQuantisedWeightsInAnyTile) {
  for (const MicroKernel* kernel : {&BlockModel<6, 64, 16, 2>::kKernel, &BlockModel<6, 16, 8, 4>::kKernel,
                                    &BlockModel<6, 16, 4, 1>::kKernel, &BlockModel<8, 32, 16, 2>::kKernel,
                                    &BlockModel<16, 32, 32, 1>::kKernel}) {
    for (int i = 0; i < 6; ++i) {
      const int64_t rows = i % 2 ? 1 + below(3) : 1 + below(40);
      ASSERT_NO_FATAL_FAILURE(check_blocks(*kernel, rows, 1 + below(300), 32 * (1 + below(25))));
    }
    ASSERT_NO_FATAL_FAILURE(check_blocks(*kernel, 2100, 3 + below(70), 64));  // Several blocks of rows.
    ASSERT_NO_FATAL_FAILURE(check_blocks(*kernel, 70, 5, 32 * 301));          // Too deep to hold all chains.
  }
}

}  // namespace
}  // namespace ebb::kernels
