sluice_library(server
  SOURCES access.cpp byte_budget.cpp classification.cpp infer_request.cpp inference.cpp listener.cpp live_view.cpp
          metadata.cpp metrics.cpp model_set.cpp served_model.cpp service.cpp shared_memory.cpp statistics.cpp status.cpp
  PUBLIC sluice_scheduler
  PRIVATE sluice_report sluice_transport OpenSSL::Crypto prometheus-cpp::core rt)

# What reads and writes a transport's messages has no socket, so the fuzzers link it alone.
sluice_library(http_codec
  SOURCES http/inflate.cpp http/json_elements.cpp http/request_decoder.cpp http/response_encoder.cpp http/route.cpp
  PUBLIC sluice_server
  PRIVATE simdjson::simdjson ZLIB::ZLIB)

sluice_library(http
  SOURCES http/body.cpp http/channel.cpp http/client.cpp http/connection.cpp http/http_server.cpp http/loop.cpp
          http/tls.cpp
  PUBLIC sluice_http_codec
  PRIVATE OpenSSL::SSL)

set(wire ${PROJECT_BINARY_DIR}/generated/server/grpc/inference.pb)
add_custom_command(OUTPUT ${wire}.h ${wire}.cc DEPENDS grpc/inference.proto
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/generated
  COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/src --cpp_out=${PROJECT_BINARY_DIR}/generated server/grpc/inference.proto)
add_custom_target(generated-sources DEPENDS ${wire}.h)
set_source_files_properties(${wire}.cc PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)

sluice_library(grpc_codec
  SOURCES ${wire}.cc grpc/codec.cpp grpc/methods.cpp
  PUBLIC sluice_protobuf sluice_server)
target_include_directories(sluice_grpc_codec SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
add_dependencies(sluice_grpc_codec generated-sources)

sluice_library(grpc
  SOURCES grpc/call.cpp grpc/grpc_server.cpp
  PUBLIC sluice_server
  PRIVATE sluice_grpc_codec gRPC::grpc++ absl::log_globals absl::log_initialize absl::log_sink_registry)
