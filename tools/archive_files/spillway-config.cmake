# Defines spillway::spillway, the C library, and spillway::command, the executable.

if(NOT TARGET spillway::spillway)
  get_filename_component(_spillway_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_spillway_prefix "${_spillway_prefix}/../../.." ABSOLUTE)

  add_library(spillway::spillway SHARED IMPORTED)
  set_target_properties(spillway::spillway PROPERTIES
    IMPORTED_LOCATION "${_spillway_prefix}/lib/libspillway.so"
    IMPORTED_SONAME libspillway.so
    INTERFACE_INCLUDE_DIRECTORIES "${_spillway_prefix}/include")

  add_executable(spillway::command IMPORTED)
  set_target_properties(spillway::command PROPERTIES
    IMPORTED_LOCATION "${_spillway_prefix}/bin/spillway")

  unset(_spillway_prefix)
endif()
