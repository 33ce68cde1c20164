include(CheckCXXSourceRuns)
find_package(GTest REQUIRED)

# The instruction sets that this machine has, besides its best, which is what tests get by default.
set(instruction_sets baseline)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }" EBB_HAS_AVX2)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx512bw\"); }" EBB_HAS_AVX512)
if(EBB_HAS_AVX2 AND EBB_HAS_AVX512)
  list(APPEND instruction_sets avx2)
endif()

function(add_test_per_instruction_set name)
  foreach(isa ${instruction_sets})
    add_test(NAME ${name}/${isa} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name}/${isa} PROPERTIES ENVIRONMENT "EBB_ISA=${isa};EBB_BUILD_DIR=${PROJECT_BINARY_DIR}")
  endforeach()
endfunction()

# One program per layer, such as test_cpu.
foreach(layer platform core ops autograd graph cpu runtime analysis formats language capi service nn optim train)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  if(sources)
    add_executable(test_${layer} ${sources})
    target_include_directories(test_${layer} PRIVATE .)
    target_include_directories(test_${layer} SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
    target_link_libraries(test_${layer} PRIVATE ebb_internal GTest::gmock GTest::gtest_main rapidcheck)
    add_test(NAME ${layer} COMMAND test_${layer} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    if(layer MATCHES "cpu|ops|runtime")
      add_test_per_instruction_set(${layer} test_${layer})
    endif()
  endif()
endforeach()
check_cxx_source_runs("#include <cpuid.h>
  int main() { unsigned a, b; return !(__get_cpuid_count(7, 1, &a, &b, &b, &b) && a & bit_AVXVNNI); }" EBB_HAS_AVX_VNNI)
if(EBB_HAS_AVX_VNNI)
  add_test(NAME cpu/avx-vnni COMMAND test_cpu)
  set_tests_properties(cpu/avx-vnni PROPERTIES ENVIRONMENT EBB_ISA=avx-vnni)
endif()
check_cxx_source_runs("#include <cpuid.h>
  int main() { unsigned a, d; return !(__get_cpuid_count(7, 0, &a, &a, &a, &d) && d >> 24 & 1); }" EBB_HAS_AMX)
if(EBB_HAS_AMX)
  add_test(NAME cpu/amx COMMAND test_cpu WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(cpu/amx PROPERTIES ENVIRONMENT EBB_ISA=amx)
endif()
if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES "qemu-aarch64")
  # The toolchain's core has no dot products. The last -cpu wins.
  add_test(NAME cpu/neon_dot COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} -cpu neoverse-n1 $<TARGET_FILE:test_cpu>)
endif()
add_test(NAME core/without_spinning COMMAND test_core)
set_tests_properties(core/without_spinning PROPERTIES ENVIRONMENT EBB_SPIN_US=0)

# Most kernels are tested through Python. Under a sanitizer that takes a preload, which the Makefile gives.
if(EBB_BUILD_PYTHON AND NOT EBB_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test_per_instruction_set(python ${Python_EXECUTABLE} -m pytest -q -m kernels)
endif()

# The fuzzers are linked only on request. Compiling them here keeps them in step with the headers.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/fuzz/*.cc)
list(FILTER sources EXCLUDE REGEX /harness.cc$)  # It needs the sanitizer's headers.
add_library(fuzz_sources OBJECT ${sources})
target_include_directories(fuzz_sources SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(fuzz_sources PRIVATE ebb_internal)

if(EBB_CUDA_FOUND)
  add_subdirectory(cuda)
endif()
