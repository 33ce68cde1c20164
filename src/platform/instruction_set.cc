#include "platform/instruction_set.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <cstdlib>

#include "ebb/system.h"
#include "platform/errors.h"
#include "platform/once.h"
#include "platform/x86/tile_state.h"

namespace ebb {
namespace {

constexpr std::string_view kIsaNames[] = {"baseline", "avx2", "avx512", "neon"};

bool supports(Isa isa) {
#if defined(__x86_64__)
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (isa == Isa::kAvx2) return avx2;
  if (isa == Isa::kAvx512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  }
#elif defined(__aarch64__)
  if (isa == Isa::kNeon) return true;
#endif
  return isa == Isa::kBaseline;
}

bool supports(Extension extension) {
#if defined(__x86_64__)
  if (extension == Extension::kAvx512Vnni) return __builtin_cpu_supports("avx512vnni");
  if (extension == Extension::kAvxVnni) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return supports(Isa::kAvx2) && __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
  }
#elif defined(__aarch64__)
  if (extension == Extension::kNeonDot) return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
  return extension == Extension::kNone;
}

std::string_view requested_name() {
  const char* variable = std::getenv("EBB_ISA");
  return variable ? variable : "";
}

Isa choose_isa() {
  if (is_requested(Extension::kAvxVnni) && supports(Extension::kAvxVnni)) return Isa::kAvx2;
  const bool has_tiles = supports(Isa::kAvx512) && cpu_has_tiles();
  if (has_tiles && are_tiles_wanted(false)) return Isa::kAvx512;
  const std::string_view wanted = requested_name();
  std::string available;
  for (const Isa isa : {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline}) {
    if (!supports(isa)) continue;
    const std::string_view name = kIsaNames[static_cast<int>(isa)];
    if (wanted.empty() || wanted == name) return isa;
    available += fmt::format("{}{}", available.empty() ? "" : ", ", name);
  }
  if (supports(Extension::kAvxVnni)) available += ", avx-vnni";
  if (has_tiles) available += ", amx";
  fail("EBB_ISA is {}, but this CPU offers {}", quote(wanted), available);
}

}  // namespace

Isa active_isa() {
  return once([] { return choose_isa(); });
}

bool has_extension(Extension extension) {
  if (extension == Extension::kAvxVnni && requested_name() == "avx2") return false;
  const Isa owners[] = {active_isa(), Isa::kAvx512, Isa::kAvx2, Isa::kNeon};
  return owners[static_cast<int>(extension)] == active_isa() && supports(extension);
}

bool is_requested(Extension extension) {
  return extension == Extension::kAvxVnni && requested_name() == "avx-vnni";
}

bool are_tiles_wanted(bool by_default) {
  return requested_name().empty() ? by_default : requested_name() == "amx";
}

bool has_separate_adders() {
#if defined(__x86_64__)
  // Before Zen 3, which brought this instruction, a multiply-add blocks one of the adders.
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("vpclmulqdq");
#else
  return false;
#endif
}

std::string_view instruction_set() { return kIsaNames[static_cast<int>(active_isa())]; }

}  // namespace ebb
