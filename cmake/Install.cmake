# `cmake --install` gives the libraries and their headers, for find_package(ebb) and for pkg-config.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS ebb ebb_shared ebb_inference EXPORT ebb INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(EBB_BUILD_CLI)
  install(TARGETS ebb_cli)
endif()
if(EBB_CUDA)
  install(TARGETS ebb_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/ebb TYPE INCLUDE)
install(FILES LICENSE THIRD_PARTY.md TYPE DOC)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ebb)
write_basic_package_version_file(ebb-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT ebb FILE ebb-config.cmake NAMESPACE ebb:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/ebb-config-version.cmake DESTINATION ${package_dir})

# Paths are relative to the file itself, so that they hold for any --prefix.
function(install_pkg_config name description)
  set(from ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${from} OUTPUT_VARIABLE includedir)
  list(TRANSFORM ARGN PREPEND -l OUTPUT_VARIABLE private_libraries)
  list(JOIN private_libraries " " private_libraries)
  configure_file(cmake/ebb.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

install_pkg_config(ebb "Runs and trains neural networks on CPUs" ${EBB_LINK_NAMES})
install_pkg_config(ebb-inference "Runs ONNX models on CPUs, from C")
