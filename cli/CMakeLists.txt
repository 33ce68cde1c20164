find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ebb_cli ${sources})
set_target_properties(ebb_cli PROPERTIES OUTPUT_NAME ebb)
target_link_libraries(ebb_cli PRIVATE ebb_internal CLI11::CLI11)
# CLI11 takes far longer to optimise than it ever will to run.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

if(SKBUILD)
  install(TARGETS ebb_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS ebb_cli)
endif()
