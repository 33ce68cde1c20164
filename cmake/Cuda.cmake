# The CUDA back end: libebb-cuda.so, which Ebb loads on first use. Its targets exist wherever the toolkit is found,
# but are built only on request. docs/cuda.md explains how it is linked.
option(EBB_CUDA "Build the CUDA back end, and let the command, the module and libebb.so load it" OFF)
set(EBB_CUDA_ARCHITECTURES "sm_80,sm_90,compute_80" CACHE STRING "What nvcc makes of the kernels")

find_program(EBB_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
set(EBB_CUDA_FOUND FALSE)
if(EBB_NVCC AND NOT CMAKE_CROSSCOMPILING)
  file(REAL_PATH ${EBB_NVCC} toolkit)
  cmake_path(GET toolkit PARENT_PATH toolkit)
  cmake_path(GET toolkit PARENT_PATH toolkit)
  find_path(EBB_CUDA_INCLUDE_DIR cublas_v2.h HINTS ${toolkit}/include)
  find_path(EBB_CUDNN_INCLUDE_DIR cudnn.h HINTS ${toolkit}/include)
  if(EBB_CUDA_INCLUDE_DIR AND EBB_CUDNN_INCLUDE_DIR)
    set(EBB_CUDA_FOUND TRUE)
  endif()
endif()
if(NOT EBB_CUDA_FOUND)
  if(EBB_CUDA)
    message(FATAL_ERROR "The CUDA back end needs nvcc, cuBLAS and cuDNN. CUDA_HOME says where they are.")
  endif()
  return()
endif()

file(GLOB_RECURSE EBB_CUDA_KERNELS CONFIGURE_DEPENDS src/cuda/*.cu)
set(EBB_CUDA_LINKS ${PROJECT_BINARY_DIR}/backend-links)
set(interface "$<FILTER:${objects},INCLUDE,objects.dir/.*src[/_](platform|core|ops|autograd|graph|cpu)>")
add_custom_command(OUTPUT ${EBB_CUDA_LINKS}.ld ${EBB_CUDA_LINKS}.options
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${interface}" -DOUTPUT=${EBB_CUDA_LINKS}
          -P ${CMAKE_CURRENT_LIST_DIR}/BackendLinks.cmake
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/BackendLinks.cmake "${interface}" VERBATIM)
add_custom_target(ebb_backend_links DEPENDS ${EBB_CUDA_LINKS}.ld ${EBB_CUDA_LINKS}.options)
add_dependencies(ebb_backend_links ebb_objects ebb_cold_objects)

# A libebb-cuda.so with all but its kernels (EBB_CUDA_KERNELS) and NVIDIA's libraries, which the caller adds. The
# host's code is compiled once, for the real library and for the one that the tests emulate.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/cuda/*.cc)
add_library(ebb_cuda_objects OBJECT EXCLUDE_FROM_ALL ${sources})
compile_by_folder(ebb_cuda_objects)
target_include_directories(ebb_cuda_objects PUBLIC include src)
target_include_directories(ebb_cuda_objects SYSTEM PUBLIC ${EBB_CUDA_INCLUDE_DIR} ${EBB_CUDNN_INCLUDE_DIR})
target_compile_definitions(ebb_cuda_objects PRIVATE EBB_VERSION="${PROJECT_VERSION}")
target_link_libraries(ebb_cuda_objects PUBLIC fmt::fmt Threads::Threads)

function(add_cuda_backend target)
  add_library(${target} MODULE EXCLUDE_FROM_ALL)
  target_link_libraries(${target} PRIVATE ebb_cuda_objects)
  target_link_options(${target} PRIVATE LINKER:@${EBB_CUDA_LINKS}.options)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ebb-cuda LINKER_LANGUAGE CXX LINK_DEPENDS ${EBB_CUDA_LINKS}.options)
  add_dependencies(${target} ebb_backend_links)
endfunction()

if(NOT EBB_CUDA)
  return()
endif()

add_cuda_backend(ebb_cuda)
set_target_properties(ebb_cuda PROPERTIES EXCLUDE_FROM_ALL FALSE INSTALL_RPATH_USE_LINK_PATH TRUE)
foreach(name cudart cublas cublasLt cudnn)
  find_library(EBB_LIBRARY_${name} ${name} HINTS ${toolkit}/lib64 ${toolkit}/lib REQUIRED)
  target_link_libraries(ebb_cuda PRIVATE ${EBB_LIBRARY_${name}})
endforeach()

# Not CMake's own support for CUDA, which has no C++20 before 3.25.2.
set(nvcc_flags -std=c++20 -O2 -DNDEBUG --expt-relaxed-constexpr -fmad=false
  -gencode arch=compute_80,code=[${EBB_CUDA_ARCHITECTURES}] -Xcompiler -fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wno-missing-field-initializers
  -Werror all-warnings
  -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kernels)
foreach(source ${EBB_CUDA_KERNELS})
  cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src/cuda OUTPUT_VARIABLE name)
  string(MAKE_C_IDENTIFIER ${name} object)
  set(object ${PROJECT_BINARY_DIR}/kernels/${object}.o)
  add_custom_command(OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${EBB_NVCC} ${nvcc_flags} -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source} DEPFILE ${object}.d COMMENT "Compiling ${name} for the GPU" VERBATIM)
  target_sources(ebb_cuda PRIVATE ${object})
endforeach()

# Lets a program or a library, which holds a copy of Ebb, load the back end. `installed` is where it then lies.
function(serve_cuda target installed)
  target_link_options(${target} PRIVATE ${EBB_CUDA_LINKS}.ld LINKER:--export-dynamic-symbol=__wrap_*)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${EBB_CUDA_LINKS}.ld)
  set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH ${PROJECT_BINARY_DIR})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${installed})
  add_dependencies(${target} ebb_backend_links)
endfunction()

include(GNUInstallDirs)
set(EBB_CUDA_FROM_COMMAND ../${CMAKE_INSTALL_LIBDIR})
if(SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  set(EBB_CUDA_FROM_COMMAND ../lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/ebb)
endif()
serve_cuda(ebb_shared .)
