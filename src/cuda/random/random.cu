#include "cuda/random/random.h"

#include <numbers>

#include "cuda/common/team.h"
#include "cuda/movement/halves.h"

namespace ebb::cuda {
namespace {

/// A stream is cut into groups. Word 16 w + c of a group is word w of the cipher's output for counter c.
constexpr int kGroup = 64;
constexpr int kCounters = kGroup / 4;

/// Threefry-4x32 with 13 rounds.
struct Cipher {
  uint32_t x[4];

  /// Counters are numbered through all the groups.
  __device__ Cipher(const int64_t* name, int64_t counter) {
    const auto low = [](int64_t bits) { return static_cast<uint32_t>(bits); };
    const auto high = [](int64_t bits) { return static_cast<uint32_t>(bits >> 32); };
    uint32_t key[5] = {low(name[0]), high(name[0]), low(name[1]), high(name[1])};
    key[4] = 0x1BD11BDA ^ key[0] ^ key[1] ^ key[2] ^ key[3];
    x[0] = low(counter % kCounters);
    x[1] = low(counter / kCounters);
    x[2] = high(counter / kCounters);
    x[3] = 0;
    constexpr int kRotations[8][2] = {{10, 26}, {11, 21}, {13, 27}, {23, 5},
                                      {6, 20},  {17, 11}, {25, 10}, {18, 20}};
#pragma unroll
    for (int round = 0; round < 13; ++round) {
      if (round % 4 == 0) add_key(key, round / 4);
      mix(x[0], x[round % 2 ? 3 : 1], kRotations[round % 8][0]);
      mix(x[2], x[round % 2 ? 1 : 3], kRotations[round % 8][1]);
    }
  }

  __device__ __forceinline__ void add_key(const uint32_t* key, int turn) {
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] += key[(turn + i) % 5];
    x[3] += static_cast<uint32_t>(turn);
  }
  __device__ static void mix(uint32_t& a, uint32_t& b, int rotation) {
    a += b;
    b = (b << rotation | b >> (32 - rotation)) ^ a;
  }
};

int64_t counters_for(int64_t words) { return ceil_div(words, kGroup) * kCounters; }

/// The place in the stream of word `w` of a counter.
__device__ int64_t place_of(int64_t counter, int w) {
  return counter / kCounters * kGroup + w * kCounters + counter % kCounters;
}

/// Up to float32, where a number takes one word.
struct NarrowDrawer : Draw {
  __device__ void operator()(int64_t counter) const {
    const Cipher cipher(key, counter);
    float values[4];
    if (distribution == kNormal) {
      make_normal(cipher.x[0], cipher.x[2], values[0], values[2]);
      make_normal(cipher.x[1], cipher.x[3], values[1], values[3]);
    }
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      if (distribution == kUniform)
        values[w] = static_cast<float>(cipher.x[w] >> (32 - bits)) / static_cast<float>(1 << bits);
      if (const int64_t i = place_of(counter, w); i < count)
        store_any(out, i * item_size(out.dtype), values[w]);
    }
  }

  /// Box and Muller's transform. The angle covers half of the circle, and one more bit chooses the half.
  __device__ static void make_normal(uint32_t for_radius, uint32_t for_angle, float& first, float& second) {
    const float u = std::fma(static_cast<float>(for_radius >> 1), 0x1p-31F, 0x1p-32F);
    const float radius = std::sqrt(std::abs(2 * std::log(u))) * (for_angle & 1 ? -1.0F : 1.0F);
    const float angle =
        (static_cast<float>(for_angle >> 8) - 0x1p23F) * (std::numbers::pi_v<float> * 0x1p-24F);
    first = radius * std::sin(angle);
    second = radius * std::cos(angle);
  }
};

/// Integers and float64, where a number takes two words.
struct WideDrawer : Draw {
  __device__ void operator()(int64_t i) const {
    const int64_t offset = i * item_size(out.dtype);
    if (distribution == kInteger) {
      const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
      return store_any(out, offset,
                       static_cast<int64_t>(static_cast<uint64_t>(low) + __umul64hi(two_words(i), span)));
    }
    double& result = element<double>(out.data, offset);
    if (distribution == kUniform) {
      result = uniform(i);
      return;
    }
    const double radius = std::sqrt(-2 * std::log1p(-uniform(i - i % 2)));
    const double angle = 2 * std::numbers::pi * uniform(i - i % 2 + 1);
    result = radius * (i % 2 ? std::sin(angle) : std::cos(angle));
  }

  __device__ double uniform(int64_t i) const { return static_cast<double>(two_words(i) >> 11) * 0x1p-53; }
  __device__ uint64_t two_words(int64_t i) const { return uint64_t{word(2 * i)} << 32 | word(2 * i + 1); }
  __device__ __noinline__ uint32_t word(int64_t place) const {
    const Cipher cipher(key, place / kGroup * kCounters + place % kCounters);
    const int64_t w = place % kGroup / kCounters;
    return w == 0 ? cipher.x[0] : w == 1 ? cipher.x[1] : w == 2 ? cipher.x[2] : cipher.x[3];
  }
};

template <class T>
struct Dropper : Dropout {
  __device__ void operator()(int64_t counter) const {
    const Cipher cipher(key, counter);
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const int64_t i = place_of(counter, w);
      if (i >= count) return;
      const T factor = cipher.x[w] < threshold ? 0 : static_cast<T>(scale);
      reinterpret_cast<T*>(out.data)[i] = reinterpret_cast<const T*>(x)[i] * factor;
    }
  }
};

struct WeightRows : Probabilities {
  __device__ void operator()(int64_t row, Team team) const {
    double total = 0, positive = 0;
    for (int64_t i = row * length + team.member; i < (row + 1) * length; i += team.size) {
      out[i] = load_any<double>(weights, i * item_size(weights.dtype));
      total += out[i] >= 0 ? out[i] : NAN;
      positive += out[i] > 0;
    }
    total = team.sum(total);
    positive = team.sum(positive);
    if (!std::isfinite(total) || positive < static_cast<double>(needed))
      report(faults, Fault::kProbabilities, row, needed);
    for (int64_t i = row * length + team.member; i < (row + 1) * length; i += team.size) out[i] /= total;
  }
};

}  // namespace

void run(const Draw& draw) {
  if (draw.distribution == Draw::kInteger || draw.out.dtype == DType::kFloat64)
    return launch_threads(draw.count, WideDrawer{draw});
  launch_threads(counters_for(draw.count), NarrowDrawer{draw});
}

void run(const Dropout& dropout) {
  if (dropout.out.dtype == DType::kFloat32)
    return launch_threads(counters_for(dropout.count), Dropper<float>{dropout});
  launch_threads(counters_for(dropout.count), Dropper<double>{dropout});
}

void run(const Probabilities& probabilities) {
  launch_teams(probabilities.rows, probabilities.length, false, WeightRows{probabilities});
}

}  // namespace ebb::cuda
