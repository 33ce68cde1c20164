# The sources are compiled once, and linked as a static, a shared and an inference-only library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER sources EXCLUDE REGEX "/src/cuda/([a-z_]+/)*[a-z_0-9]+\\.cc$")
# These are much code that runs little, so they are compiled for size.
set(cold_paths analysis/ cpu/lowering/ formats/gguf/ formats/onnx/import/ formats/safetensors graph/passes/ graph/rows/
  language/adapter/ language/decoder/ language/model_folder language/onnx/ language/open language/settings)
list(JOIN cold_paths | cold_pattern)
set(cold_pattern "/src/(${cold_pattern})")
set(cold_sources ${sources})
list(FILTER cold_sources INCLUDE REGEX ${cold_pattern})
list(FILTER sources EXCLUDE REGEX ${cold_pattern})
add_library(ebb_objects OBJECT ${sources})
add_library(ebb_cold_objects OBJECT ${cold_sources})
target_compile_options(ebb_cold_objects PRIVATE $<$<NOT:$<CONFIG:Debug>>:$<IF:$<CXX_COMPILER_ID:Clang>,-Oz,-Os>>)

foreach(target ebb_objects ebb_cold_objects)
  compile_by_folder(${target})
  target_include_directories(${target} PRIVATE include src)
  target_include_directories(${target} SYSTEM PRIVATE ${EBB_HEADER_ONLY_DIRS})
  target_link_libraries(${target} PRIVATE ${EBB_DEPENDENCIES})
  # A section for each function lets a linker drop what a program does not reach.
  target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections -fno-semantic-interposition)
endforeach()
set(objects $<TARGET_OBJECTS:ebb_objects> $<TARGET_OBJECTS:ebb_cold_objects>)

# Highway builds every kernel for the baseline, AVX2, AVX-512 and NEON, and for nothing else.
target_compile_definitions(ebb_objects PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
# Clang's emulated vectors would make the kernels half as large again, so its baseline is scalar, like GCC 12's.
target_compile_definitions(ebb_objects PRIVATE $<$<CXX_COMPILER_ID:Clang>:HWY_BROKEN_EMU128=1>)
# Clang also unrolls and inlines far more than GCC, which adds half a megabyte. Hot code asks for both by itself.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  foreach(option -unroll-runtime=false -force-vector-interleave=1 -inline-threshold=75)
    target_compile_options(ebb_objects PRIVATE "SHELL:-mllvm ${option}")
  endforeach()
endif()
# Vector code includes itself by the name that the compiler was given, which a compiler cache may make relative.
target_compile_options(ebb_objects PRIVATE -iquote.)
set_property(SOURCE src/core/version.cc PROPERTY COMPILE_DEFINITIONS EBB_VERSION="${PROJECT_VERSION}")

function(add_ebb_library target alias file kind)
  add_library(${target} ${kind} ${ARGN})
  add_library(ebb::${alias} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${alias} OUTPUT_NAME ${file} LINKER_LANGUAGE CXX)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endfunction()

# Exports what the version script names, and keeps only the code that this reaches.
function(export_only target script)
  set(script ${PROJECT_SOURCE_DIR}/cmake/${script})
  set_target_properties(${target} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} LINK_DEPENDS ${script})
  # Never unloaded, since the pool's threads sleep in its code.
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${script},--gc-sections,--as-needed,-Bsymbolic-functions,-z,nodelete)
endfunction()

add_ebb_library(ebb ebb ebb STATIC ${objects})
add_ebb_library(ebb_shared shared ebb SHARED ${objects})
export_only(ebb_shared ebb.map)
foreach(target ebb ebb_shared)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_link_libraries(${target} PRIVATE "$<BUILD_INTERFACE:${EBB_DEPENDENCIES}>")
endforeach()
target_link_libraries(ebb INTERFACE "$<INSTALL_INTERFACE:${EBB_LINK_NAMES}>")

# The C API, and whatever it reaches in the static library.
add_ebb_library(ebb_inference inference ebb-inference SHARED
  "$<FILTER:$<TARGET_OBJECTS:ebb_objects>,INCLUDE,ebb_objects.dir/.*src[/_]capi>")
export_only(ebb_inference ebb-inference.map)
set_property(TARGET ebb_inference PROPERTY SOVERSION ${PROJECT_VERSION_MAJOR})  # The C API only ever grows.
target_link_libraries(ebb_inference PRIVATE ebb)
