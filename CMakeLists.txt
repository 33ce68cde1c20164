cmake_minimum_required(VERSION 3.25)
project(ebb VERSION 0.1.0 LANGUAGES CXX)

option(EBB_BUILD_CLI "Build the ebb command" ${PROJECT_IS_TOP_LEVEL})
option(EBB_BUILD_PYTHON "Build the Python module" OFF)
option(EBB_BUILD_TESTS "Build the C++ tests" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# No contraction: a fused multiply-add happens where the code says so, and nowhere else.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno)

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
add_library(ebb STATIC ${sources})
add_library(ebb::ebb ALIAS ebb)
target_compile_features(ebb PUBLIC cxx_std_20)
target_include_directories(ebb PUBLIC include PRIVATE src)
target_link_libraries(ebb PRIVATE fmt::fmt Threads::Threads ZLIB::ZLIB)

# Highway builds every kernel for the baseline, AVX2, AVX-512 and NEON, and for nothing else.
add_library(ebb_internal INTERFACE)
target_include_directories(ebb_internal INTERFACE src)
target_link_libraries(ebb_internal INTERFACE ebb fmt::fmt)
target_compile_definitions(ebb PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

if(EBB_BUILD_CLI AND EXISTS ${PROJECT_SOURCE_DIR}/cli/CMakeLists.txt)
  add_subdirectory(cli)
endif()
if(EBB_BUILD_PYTHON AND EXISTS ${PROJECT_SOURCE_DIR}/python/CMakeLists.txt)
  add_subdirectory(python)
endif()
if(EBB_BUILD_TESTS)
  add_subdirectory(tests)
endif()
