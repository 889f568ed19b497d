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

# Parsing these headers is up to a third of a library's compile time, so all libraries share a precompiled copy.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/empty.cpp CONTENT "")
add_library(sluice_common_headers STATIC ${PROJECT_BINARY_DIR}/generated/empty.cpp)
target_link_libraries(sluice_common_headers PUBLIC sluice_options Boost::headers fmt::fmt nlohmann_json::nlohmann_json)
target_precompile_headers(sluice_common_headers PRIVATE cmake/common_headers.h)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang) # for ccache
  target_compile_options(sluice_common_headers PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
else() # GCC 14 forgets a precompiled header's pragmas, one of which silences this for `range | view`
  target_compile_options(sluice_common_headers PUBLIC -Wno-dangling-reference)
endif()

add_library(sluice_protobuf INTERFACE)
target_link_libraries(sluice_protobuf INTERFACE protobuf::libprotobuf)
if(SLUICE_SANITIZERS)
  # GCC uses a precompiled header only if nothing is included before it.
  set(header ${PROJECT_SOURCE_DIR}/cmake/prebuilt_protobuf.h)
  target_precompile_headers(sluice_common_headers PRIVATE ${header})
  target_compile_options(sluice_protobuf INTERFACE
    $<$<NOT:$<BOOL:$<TARGET_PROPERTY:PRECOMPILE_HEADERS_REUSE_FROM>>>:-include${header}>)
endif()

# sluice_library(NAME SOURCES file... [PUBLIC target...] [PRIVATE target...]) makes sluice_NAME.
function(sluice_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(sluice_${name} STATIC ${arg_SOURCES})
  target_link_libraries(sluice_${name} PUBLIC sluice_options ${arg_PUBLIC} PRIVATE sluice_common_headers ${arg_PRIVATE})
  target_precompile_headers(sluice_${name} REUSE_FROM sluice_common_headers)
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
