# `cmake --install` gives the library, its headers, and a package for find_package(ebb).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ebb)
write_basic_package_version_file(ebb-config-version.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS ebb EXPORT ebb-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ebb TYPE INCLUDE)
install(EXPORT ebb-targets NAMESPACE ebb:: DESTINATION ${package_dir})
install(FILES cmake/ebb-config.cmake ${PROJECT_BINARY_DIR}/ebb-config-version.cmake DESTINATION ${package_dir})
