find_package(benchmark REQUIRED)

# One program per file, such as bench_gemm. They are built only for the target `benchmarks`.
add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX /soak.cc$)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(bench_${name} PRIVATE ebb_internal benchmark::benchmark_main)
  add_dependencies(benchmarks bench_${name})
endforeach()

add_executable(bench_soak soak.cc)
target_include_directories(bench_soak PRIVATE ../tests)
target_include_directories(bench_soak SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(bench_soak PRIVATE ebb::inference Threads::Threads)
add_dependencies(benchmarks bench_soak)
add_test(NAME soak COMMAND bench_soak 3)
