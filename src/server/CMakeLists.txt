sluice_library(server
  SOURCES classification.cpp metadata.cpp model_set.cpp
          http/body.cpp http/channel.cpp http/connection.cpp http/http_server.cpp http/inflate.cpp
          http/json_elements.cpp http/request_decoder.cpp http/response_encoder.cpp http/route.cpp
  PUBLIC sluice_scheduler
  PRIVATE simdjson::simdjson ZLIB::ZLIB)
