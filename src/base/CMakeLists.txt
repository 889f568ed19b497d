sluice_library(base
  SOURCES archive.cpp background_thread.cpp checksum.cpp files.cpp folder.cpp json_value.cpp log.cpp quantities.cpp
          scratch_dir.cpp snapshot.cpp text.cpp thread.cpp work_queue.cpp yaml_value.cpp yaml_writer.cpp
  PUBLIC Boost::headers fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE LibArchive::LibArchive OpenSSL::Crypto yaml-cpp::yaml-cpp)

# Lets the target's sources #include "FOLDER/FILE.inc", which holds the text of FILE.in, or of a Python FILE, as a
# string literal.
function(sluice_embed target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  foreach(name IN LISTS ARGN)
    string(REGEX REPLACE "\\.py\\.in$" .py source ${name}.in)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
    file(READ ${source} TEXT)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${folder}/${name}.inc CONTENT "R\"text(@TEXT@)text\"\n" @ONLY)
  endforeach()
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()
