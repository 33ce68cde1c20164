#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "core/allocator.h"
#include "core/check.h"
#include "core/layout.h"
#include "ebb/system.h"
#include "errors.h"

namespace ebb {
namespace {

using testing::ElementsAre;

TEST(Tensor, HoldsScalarsAndNothing) {
  EXPECT_EQ(Tensor::of<float>({2.5F}, {}).item<double>(), 2.5);
  const Tensor empty = Tensor::allocate(DType::kInt16, {3, 0, 2});
  EXPECT_EQ(empty.numel(), 0);
  EXPECT_TRUE(empty.is_contiguous());
  EXPECT_TRUE(empty.to_vector<int>().empty());
}

TEST(Tensor, BorrowsReversedAndRepeatedElements) {
  std::vector<int32_t> memory{1, 2, 3};
  const Tensor x = Tensor::borrow(&memory[2], DType::kInt32, {2, 3}, {0, -1});
  EXPECT_THAT(x.to_vector<int32_t>(), ElementsAre(3, 2, 1, 3, 2, 1));
  EXPECT_FALSE(is_dense(x));
}

TEST(Tensor, NamesWhatIsWrong) {
  EXPECT_ERROR(Tensor::allocate(DType::kFloat32, {2, -1}), "[2,-1] has a negative size");
  EXPECT_ERROR(Tensor::allocate(DType::kFloat32, {1LL << 40, 1LL << 40}), "past the limit");
  EXPECT_ERROR(Tensor::allocate(DType::kFloat32, Ints(65, 1)), "the limit is 64");
  EXPECT_ERROR(Tensor::of<float>({1, 2}).data<int64_t>(), "expected a int64 tensor, found float32");
  EXPECT_ERROR(Tensor::of<float>({1, 2}).size(1), "axis 1 is out of range for the shape [2]");
  EXPECT_ERROR(Tensor().rank(), "undefined");
}

TEST(Layout, RecognisesChannelsLast) {
  const Ints sizes{2, 3, 4, 5};
  const Tensor x = allocate_tensor({DType::kFloat32, sizes}, channels_last_strides(sizes));
  EXPECT_THAT(x.strides(), ElementsAre(60, 1, 15, 3));
  EXPECT_THAT(memory_order(x), ElementsAre(0, 2, 3, 1));
  EXPECT_TRUE(is_channels_last(x) && is_dense(x) && !x.is_contiguous());
}

TEST(Half, EveryValueSurvivesAndTiesGoToEven) {
  for (uint32_t bits = 0; bits < 0x7C00; ++bits) {
    const auto low = std::bit_cast<Float16>(static_cast<uint16_t>(bits));
    const auto high = std::bit_cast<Float16>(static_cast<uint16_t>(bits + 1));
    const int exponent = static_cast<int>(bits >> 10);
    ASSERT_EQ(low, std::ldexp((bits & 0x3FF) + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25));
    ASSERT_EQ(Float16(-low).bits, bits | 0x8000);
    const float middle = bits == 0x7BFF ? 65520 : (low + high) / 2;
    ASSERT_EQ(Float16(middle).bits, bits + (bits & 1));
  }
  EXPECT_TRUE(std::isnan(Float16(NAN)) && std::isnan(BFloat16(NAN)));
  EXPECT_EQ(BFloat16(1.00390625F), 1.0F);
  EXPECT_EQ(BFloat16(1.01171875F), 1.015625F);
}

TEST(Allocator, LiveBlocksKeepTheirContents) {
  std::mt19937 random(1);
  std::vector<std::shared_ptr<detail::Storage>> live(40);
  for (int round = 0; round < 2000; ++round) {
    const size_t slot = random() % live.size();
    const auto mark = static_cast<std::byte>(slot + 1);
    if (const auto& block = live[slot]) {
      for (int64_t i = 0; i < block->bytes; i += 997) ASSERT_EQ(block->data[i], mark);
    }
    live[slot] = allocate_storage(static_cast<int64_t>(random() % (1U << (random() % 20))));
    std::memset(live[slot]->data, static_cast<int>(mark), live[slot]->bytes);
    if (round % 100 == 0) release_memory();
  }
}

TEST(Text, ControlsAndBrokenEncodingsAreEscaped) {
  EXPECT_EQ(printable("größe\x1b[2J\n\xff"), "größe\\x1b[2J\\x0a\\xff");
}

}  // namespace
}  // namespace ebb
