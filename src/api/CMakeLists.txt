# libsluice.so: every layer above, behind the headers of include/sluice.
add_library(sluice_shared SHARED convert.cpp pipeline.cpp tensor.cpp)
add_library(Sluice::sluice ALIAS sluice_shared)
target_sources(sluice_shared PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/include FILES
  ${PROJECT_SOURCE_DIR}/include/sluice/sluice.h
  ${PROJECT_SOURCE_DIR}/include/sluice/v1/pipeline.h
  ${PROJECT_SOURCE_DIR}/include/sluice/v1/tensor.h)
target_compile_features(sluice_shared PUBLIC cxx_std_20)
target_link_libraries(sluice_shared PRIVATE sluice_loading)
add_dependencies(sluice_shared modules)
target_link_options(sluice_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(sluice_shared PROPERTIES
  OUTPUT_NAME sluice EXPORT_NAME sluice SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} # beside the libraries that it loads
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# A linker with a sysroot looks there for the libraries that this one needs.
foreach(folder IN LISTS CMAKE_BUILD_RPATH)
  target_link_options(sluice_shared INTERFACE $<BUILD_INTERFACE:LINKER:-rpath-link,${folder}>)
endforeach()
