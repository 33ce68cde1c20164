# The CUDA back end on an emulated GPU: its own sources, with models in place of NVIDIA's libraries. It is built only
# for `make test-cuda-host`, and never installed.
file(GLOB sources CONFIGURE_DEPENDS emulator/*.cc)
add_library(cuda_emulator OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(cuda_emulator BEFORE PUBLIC emulator/include .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_include_directories(cuda_emulator SYSTEM PUBLIC ${EBB_CUDA_INCLUDE_DIR} ${EBB_CUDNN_INCLUDE_DIR})

# What a GPU would get wrong, or stop on, but the host would let pass.
set(checks -fsanitize=alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero -fno-sanitize-recover=all)
target_compile_options(cuda_emulator INTERFACE ${checks} -O1 -Wno-unknown-pragmas)
target_link_options(cuda_emulator INTERFACE ${checks})

set_source_files_properties(${EBB_CUDA_KERNELS} PROPERTIES LANGUAGE CXX)
add_cuda_backend(ebb_cuda_emulated)
target_sources(ebb_cuda_emulated PRIVATE ${EBB_CUDA_KERNELS})
target_link_libraries(ebb_cuda_emulated PRIVATE cuda_emulator)

add_executable(test_cuda_emulator EXCLUDE_FROM_ALL emulator_test.cc ${PROJECT_SOURCE_DIR}/src/cuda/common/launch.cu)
target_link_libraries(test_cuda_emulator PRIVATE cuda_emulator GTest::gtest_main)
