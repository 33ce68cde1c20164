// Exact dot products of four codes in each lane with four signed bytes of A. Included once per target.
//
// A *dot* gives a way to sum a group:
//
//     kBias               what it takes from each code. Some instructions need signed bytes.
//     start(first)        a new sum, which starts from `first`
//     add(sum, codes, a)  with codes less kBias
//     total(sum)          as int32
#if defined(EBB_KERNELS_BLOCK_DOTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EBB_KERNELS_BLOCK_DOTS_INL_H_
#undef EBB_KERNELS_BLOCK_DOTS_INL_H_
#else
#define EBB_KERNELS_BLOCK_DOTS_INL_H_
#endif

#include <algorithm>
#include <type_traits>

#include "cpu/products/blocks/formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces): each kernel file keeps its own copy.

template <int kCodeBias>
struct SumsInInt32 {
  static constexpr int kBias = kCodeBias;

  static HWY_INLINE VI start(int32_t first) { return hn::Set(DI(), first); }
  static HWY_INLINE VI total(VI sum) { return sum; }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

/// VNNI's `vpdpbusd`.
struct Vnni : SumsInInt32<0> {
  static HWY_INLINE VI add(VI sum, VU codes, VI a) {
    // GCC copies the sum before and after the instruction if the operand is a member.
    auto raw = sum.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(codes.raw), "v"(a.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(codes.raw), "x"(a.raw));
#endif
    return VI{raw};
  }
};

// Without VNNI, products of bytes are added in pairs to int16s, which saturate, and those in pairs to int32s.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE VI byte_pairs(VU codes, VI a) { return VI{_mm512_maddubs_epi16(codes.raw, a.raw)}; }
HWY_INLINE VI add_int16s(VI x, VI y) { return VI{_mm512_add_epi16(x.raw, y.raw)}; }
HWY_INLINE VI int16_pairs(VI x) { return VI{_mm512_madd_epi16(x.raw, _mm512_set1_epi16(1))}; }
HWY_INLINE VU magnitudes(VU codes) { return VU{_mm512_abs_epi8(codes.raw)}; }
HWY_INLINE VI with_signs(VI a, VU codes) {
  return VI{_mm512_mask_sub_epi8(a.raw, _mm512_movepi8_mask(codes.raw), _mm512_setzero_si512(), a.raw)};
}
#else
HWY_INLINE VI byte_pairs(VU codes, VI a) { return VI{_mm256_maddubs_epi16(codes.raw, a.raw)}; }
HWY_INLINE VI add_int16s(VI x, VI y) { return VI{_mm256_add_epi16(x.raw, y.raw)}; }
HWY_INLINE VI int16_pairs(VI x) { return VI{_mm256_madd_epi16(x.raw, _mm256_set1_epi16(1))}; }
HWY_INLINE VU magnitudes(VU codes) { return VU{_mm256_abs_epi8(codes.raw)}; }
HWY_INLINE VI with_signs(VI a, VU codes) { return VI{_mm256_sign_epi8(a.raw, codes.raw)}; }
#endif

/// Hides where a sum came from. Otherwise GCC reorders a group's additions into a tree, for which it first
/// stores all the products on the stack.
HWY_INLINE VI in_register(VI sum) {
  auto raw = sum.raw;
  asm("" : "+v"(raw));
  return VI{raw};
}

/// For codes of up to seven bits. Products stay in int16s for as long as those cannot overflow, which for
/// four bits is a whole group.
template <int kBits>
struct Pairs {
  static constexpr int kBias = 0, kAddsInInt16 = 1 << (7 - kBits);
  struct Sum {
    VI wide, narrow;
    int adds;  ///< In `narrow`. Once the loops are unrolled, it is a constant.
  };

  static HWY_INLINE Sum start(int32_t first) { return {hn::Set(DI(), first), hn::Zero(DI()), 0}; }
  static HWY_INLINE Sum add(Sum sum, VU codes, VI a) {
    if (sum.adds == kAddsInInt16) sum = {in_register(total(sum)), hn::Zero(DI()), 0};
    return {sum.wide, in_register(add_int16s(sum.narrow, byte_pairs(codes, a))), sum.adds + 1};
  }
  static HWY_INLINE VI total(Sum sum) { return sum.wide + int16_pairs(sum.narrow); }
};

/// A pair of 8-bit codes would saturate. So they are made signed, and their signs move to A.
struct SignedPairs : SumsInInt32<128> {
  static HWY_INLINE VI add(VI sum, VU codes, VI a) {
    return in_register(sum + int16_pairs(byte_pairs(magnitudes(codes), with_signs(a, codes))));
  }
};

template <int kBits>
using InstructionDot = Vnni;
template <int kBits>
using WidenedDot = std::conditional_t<(kBits < 8), Pairs<std::clamp(kBits, 4, 7)>, SignedPairs>;

#elif HWY_TARGET == HWY_NEON

template <int kBias>
struct Sdot : SumsInInt32<kBias> {
  static HWY_INLINE VI add(VI sum, VU codes, VI a) {
    auto raw = sum.raw;
    // The directive widens only what the assembler accepts, and not what the compiler emits.
    asm(".arch armv8.2-a+crypto+dotprod\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(raw)
        : "w"(codes.raw), "w"(a.raw));
    return VI(raw);
  }
};

template <int kBias>
struct Pairs : SumsInInt32<kBias> {
  static HWY_INLINE VI add(VI sum, VU codes, VI a) {
    const int8x16_t x = vreinterpretq_s8_u32(codes.raw), y = vreinterpretq_s8_s32(a.raw);
    return VI(
        vpadalq_s16(sum.raw, vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y))));
  }
};

template <int kBits>
using InstructionDot = Sdot<kBits == 8 ? 128 : 0>;
template <int kBits>
using WidenedDot = Pairs<kBits == 8 ? 128 : 0>;

#else

struct PlainDot : SumsInInt32<0> {
  static HWY_NOINLINE VI add(VI sum, VU codes, VI a) {
    EBB_UNROLLED for (int shift = 0; shift < 32; shift += 8) {
      const VI signed_byte = hn::ShiftRight<24>(hn::ShiftLeftSame(a, 24 - shift));
      sum = sum + hn::BitCast(DI(), bits_of(codes, shift, 8)) * signed_byte;
    }
    return sum;
  }
};

template <int kBits>
using InstructionDot = PlainDot;
template <int kBits>
using WidenedDot = PlainDot;

#endif

}  // namespace
}  // namespace ebb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
