# One program per file, such as example_train. They see the public headers alone.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE ebb::ebb)
endforeach()
