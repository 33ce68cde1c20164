# What a wheel holds besides the Python sources.
install(TARGETS _ebb LIBRARY DESTINATION ebb)
install(TARGETS ebb_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
if(EBB_CUDA)
  install(TARGETS ebb_cuda LIBRARY DESTINATION ebb)
  add_dependencies(_ebb ebb_cuda)  # pip builds only the module and the command.
endif()

# The licences of what THIRD_PARTY.md lists, as far as this machine keeps them where Debian does.
function(install_licence name file)
  if(EXISTS ${file})
    install(FILES ${file} DESTINATION ebb/licenses RENAME ${name}.txt)
  endif()
endfunction()

foreach(package libhwy-dev libprotozero-dev nlohmann-json3-dev libfmt-dev libre2-dev libzip-dev libcli11-dev)
  install_licence(${package} /usr/share/doc/${package}/copyright)
endforeach()
file(GLOB licences ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install_licence(nanobind "${licences}")
# This one is the comment that opens a header.
file(READ ${nanobind_DIR}/../ext/robin_map/include/tsl/robin_map.h header)
string(REGEX REPLACE "\\*/.*" "*/\n" licence "${header}")
file(WRITE ${PROJECT_BINARY_DIR}/robin-map.txt "${licence}")
install_licence(robin-map ${PROJECT_BINARY_DIR}/robin-map.txt)
