# The flags and include paths of every target of ours.
add_library(sluice_options INTERFACE)
target_include_directories(sluice_options INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
target_compile_definitions(sluice_options INTERFACE SLUICE_VERSION="${PROJECT_VERSION}")
target_compile_options(sluice_options INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
  -Wno-missing-field-initializers $<$<BOOL:${SLUICE_WARNINGS_AS_ERRORS}>:-Werror>)

if(SLUICE_SANITIZERS)
  target_compile_options(sluice_options INTERFACE
    -fsanitize=${SLUICE_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  if(SLUICE_SANITIZERS MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # Asio has fences that TSan ignores, which can only add reports, never hide one.
    target_compile_options(sluice_options INTERFACE -Wno-tsan)
  endif()
  target_link_options(sluice_options INTERFACE -fsanitize=${SLUICE_SANITIZERS})
endif()

add_library(sluice_protobuf INTERFACE)
target_link_libraries(sluice_protobuf INTERFACE protobuf::libprotobuf)
if(SLUICE_SANITIZERS)
  target_compile_options(sluice_protobuf INTERFACE -include ${PROJECT_SOURCE_DIR}/cmake/prebuilt_protobuf.h)
endif()

# sluice_library(NAME SOURCES file... [PUBLIC target...] [PRIVATE target...]) makes sluice_NAME.
function(sluice_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(sluice_${name} STATIC ${arg_SOURCES})
  target_link_libraries(sluice_${name} PUBLIC sluice_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Compiles src/FOLDER/NAME.proto into generated/FOLDER, for each NAME. The target generated-FOLDER does just that.
add_custom_target(generated-sources)
function(sluice_protobuf_sources)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set(top ${PROJECT_BINARY_DIR}/generated)
  foreach(name IN LISTS ARGN)
    set(stem ${top}/${folder}/${name}.pb)
    add_custom_command(OUTPUT ${stem}.h ${stem}.cc DEPENDS ${name}.proto
      COMMAND ${CMAKE_COMMAND} -E make_directory ${top}
      COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/src --cpp_out=${top} ${folder}/${name}.proto)
    set_source_files_properties(${stem}.cc PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)
    list(APPEND headers ${stem}.h)
  endforeach()
  add_custom_target(generated-${folder} DEPENDS ${headers})
  add_dependencies(generated-sources generated-${folder})
endfunction()
