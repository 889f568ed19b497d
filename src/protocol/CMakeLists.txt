set(wire ${PROJECT_BINARY_DIR}/generated/protocol)
foreach(name IN ITEMS health inference reflection service)
  add_custom_command(OUTPUT ${wire}/${name}.pb.h ${wire}/${name}.pb.cc DEPENDS ${name}.proto
    COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/generated
    COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/src --cpp_out=${PROJECT_BINARY_DIR}/generated protocol/${name}.proto)
  set_source_files_properties(${wire}/${name}.pb.cc PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)
  list(APPEND headers ${wire}/${name}.pb.h)
endforeach()
add_custom_target(generated-sources DEPENDS ${headers})

sluice_library(messages SOURCES ${wire}/inference.pb.cc messages.cpp PUBLIC sluice_protobuf sluice_tensor)
target_include_directories(sluice_messages SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
add_dependencies(sluice_messages generated-sources)

sluice_library(reflection
  SOURCES ${wire}/health.pb.cc ${wire}/reflection.pb.cc ${wire}/service.pb.cc
  PUBLIC sluice_messages)

sluice_library(grpc_support
  SOURCES grpc_support.cpp
  PUBLIC sluice_messages gRPC::grpc++
  PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry)
