set(wire ${PROJECT_BINARY_DIR}/generated/protocol/inference.pb)
add_custom_command(OUTPUT ${wire}.h ${wire}.cc DEPENDS inference.proto
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/generated
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/src --cpp_out=${PROJECT_BINARY_DIR}/generated protocol/inference.proto)
add_custom_target(generated-sources DEPENDS ${wire}.h)
set_source_files_properties(${wire}.cc PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)

sluice_library(messages SOURCES ${wire}.cc messages.cpp PUBLIC sluice_protobuf sluice_tensor)
target_include_directories(sluice_messages SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
add_dependencies(sluice_messages generated-sources)

sluice_library(grpc_support
  SOURCES grpc_support.cpp
  PUBLIC sluice_messages gRPC::grpc++
  PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry)
