sluice_library(server
  SOURCES access.cpp byte_budget.cpp classification.cpp client.cpp connections.cpp infer_request.cpp inference.cpp
          listener.cpp live_view.cpp metadata.cpp metrics.cpp model_set.cpp openai_reply.cpp openai_request.cpp
          servable.cpp service.cpp shared_memory.cpp statistics.cpp status.cpp
  PUBLIC sluice_deployment
  PRIVATE sluice_report OpenSSL::Crypto prometheus-cpp::core rt)

# What reads and writes a transport's messages has no socket, so the fuzzers link it alone.
sluice_library(http_codec
  SOURCES http/inflate.cpp http/json_elements.cpp http/request_decoder.cpp http/response_encoder.cpp http/route.cpp
  PUBLIC sluice_server
  PRIVATE simdjson::simdjson ZLIB::ZLIB)

sluice_library(http
  SOURCES http/body.cpp http/channel.cpp http/completions.cpp http/connection.cpp http/http_server.cpp http/loop.cpp
          http/request_head.cpp http/response.cpp http/tls.cpp
  PUBLIC sluice_http_codec
  PRIVATE OpenSSL::SSL)
# Enough for a request's nested coroutines, whose frames Asio then reuses.
target_compile_definitions(sluice_http PUBLIC BOOST_ASIO_RECYCLING_ALLOCATOR_CACHE_SIZE=8)

sluice_library(grpc_codec SOURCES grpc/codec.cpp PUBLIC sluice_messages sluice_server)

sluice_library(grpc
  SOURCES grpc/call.cpp grpc/grpc_server.cpp grpc/link_call.cpp grpc/methods.cpp grpc/orders.cpp grpc/peer.cpp
          grpc/reflection.cpp grpc/server_call.cpp
  PUBLIC sluice_server
  PRIVATE sluice_grpc_codec sluice_grpc_support sluice_reflection absl::strings)
