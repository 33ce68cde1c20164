find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
nanobind_add_module(_ebb NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
compile_by_folder(_ebb)
target_include_directories(_ebb PRIVATE src)
target_link_libraries(_ebb PRIVATE ebb_internal Python::NumPy)
target_link_options(_ebb PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/python.map,--gc-sections,--as-needed)

# The build folder holds a working package: the module, and links to the Python sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/ebb)
set_target_properties(_ebb PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB old_links ${package}/*.py)
file(REMOVE ${old_links} ${package}/py.typed)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ebb ebb/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ebb/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
