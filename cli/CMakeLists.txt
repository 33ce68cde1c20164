find_package(CLI11 QUIET)
require_dependency("${CLI11_FOUND}" libcli11-dev)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ebb_cli ${sources})
compile_by_folder(ebb_cli)
set_target_properties(ebb_cli PROPERTIES OUTPUT_NAME ebb)
target_link_libraries(ebb_cli PRIVATE ebb_internal CLI11::CLI11)
if(EBB_CUDA)
  serve_cuda(ebb_cli ${EBB_CUDA_FROM_COMMAND})
endif()
# CLI11 takes far longer to optimise than it ever will to run.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
