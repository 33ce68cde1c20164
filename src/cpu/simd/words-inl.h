// Bytes widened to pairs of int16, for the integer tiles. Included once per target, and empty for one without
// vectors.
#if defined(EBB_KERNELS_WORDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EBB_KERNELS_WORDS_INL_H_
#undef EBB_KERNELS_WORDS_INL_H_
#else
#define EBB_KERNELS_WORDS_INL_H_
#endif

#include <cstring>

#include "cpu/simd/lanes-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace ebb::kernels::HWY_NAMESPACE::words {

using DI = hn::RebindToSigned<lanes::Tag>;
using VI = hn::Vec<DI>;
using D16 = hn::Repartition<int16_t, DI>;
using V16 = hn::Vec<D16>;

HWY_INLINE V16 load(const int32_t* from) { return hn::BitCast(D16(), hn::LoadU(DI(), from)); }
HWY_INLINE void store(V16 words, int32_t* to) { hn::StoreU(hn::BitCast(DI(), words), DI(), to); }
/// The same four bytes in every word.
HWY_INLINE V16 splat_word(const void* word) {
  float bits = 0;  // As a float, it is broadcast by the load unit alone.
  std::memcpy(&bits, word, sizeof bits);
  return hn::BitCast(D16(), lanes::splat(bits));
}

HWY_INLINE V16 even_signed(V16 bytes) { return hn::ShiftRight<8>(hn::ShiftLeft<8>(bytes)); }
HWY_INLINE V16 odd_signed(V16 bytes) { return hn::ShiftRight<8>(bytes); }
HWY_INLINE V16 even_unsigned(V16 bytes) { return hn::And(bytes, hn::Set(D16(), 0xFF)); }
HWY_INLINE V16 odd_unsigned(V16 bytes) {
  return hn::BitCast(D16(), hn::ShiftRight<8>(hn::BitCast(hn::RebindToUnsigned<D16>(), bytes)));
}

/// A word is 32 bits that hold two int16. Multiplies x and y, and adds each word's two products to its lane
/// of `sum`.
HWY_INLINE VI add_products(VI sum, V16 x, V16 y) {
  VI other = hn::Zero(DI());
  const VI some = hn::ReorderWidenMulAccumulate(DI(), x, y, hn::Zero(DI()), other);
  return sum + hn::RearrangeToOddPlusEven(some, other);
}

}  // namespace ebb::kernels::HWY_NAMESPACE::words
HWY_AFTER_NAMESPACE();
#endif

#endif
