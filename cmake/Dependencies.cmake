# What the library needs. `make setup` installs all of it on Debian.
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
set(EBB_HEADER_ONLY_DIRS ${HIGHWAY_INCLUDE_DIR} ${JSON_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR})
set(EBB_DEPENDENCIES fmt::fmt Threads::Threads ${ZIP_LIBRARY} ZLIB::ZLIB)
if(EBB_SANITIZE)
  list(APPEND EBB_DEPENDENCIES hwy)  # Sanitizers turn on Highway's assertions.
endif()
