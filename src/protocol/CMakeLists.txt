set(wire ${PROJECT_BINARY_DIR}/generated/protocol)
sluice_protobuf_sources(health inference link reflection service)
sluice_library(messages
  SOURCES ${wire}/inference.pb.cc ${wire}/link.pb.cc frames.cpp messages.cpp
  PUBLIC sluice_protobuf sluice_tensor)
target_include_directories(sluice_messages SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
add_dependencies(sluice_messages generated-protocol)

sluice_library(reflection
  SOURCES ${wire}/health.pb.cc ${wire}/reflection.pb.cc ${wire}/service.pb.cc
  PUBLIC sluice_messages)

sluice_library(grpc_support
  SOURCES grpc_support.cpp
  PUBLIC sluice_messages gRPC::grpc++
  PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry)
