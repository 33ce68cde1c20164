find_package(benchmark REQUIRED)

# One program per file, such as bench_gemm. They are built only for the target `benchmarks`.
add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(bench_${name} PRIVATE ebb_internal benchmark::benchmark_main)
  add_dependencies(benchmarks bench_${name})
endforeach()
