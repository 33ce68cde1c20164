#include "core/flat_map.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace ebb {
namespace {

TEST(FlatMap, AgreesWithStdMapAsItGrows) {
  std::mt19937 random(0);
  FlatMap<uint64_t, int> map;
  std::map<uint64_t, int> expected;
  for (int i = 0; i < 20000; ++i) {
    const uint64_t key = random() % 5000 * 64;
    ASSERT_EQ(map.contains(key), expected.contains(key));
    const auto [value, is_new] = map.insert(key, i);
    ASSERT_EQ(is_new, expected.emplace(key, i).second);
    ASSERT_EQ(value, expected.at(key));
    if (i == 1000) map.reserve(3000);
  }
  for (const auto& [key, value] : expected) EXPECT_EQ(map.at(key), value);
  EXPECT_THROW(map.at(1), std::out_of_range);
}

}  // namespace
}  // namespace ebb
