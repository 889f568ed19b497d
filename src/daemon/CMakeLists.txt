sluice_library(daemon
  SOURCES config.cpp daemon.cpp endpoints.cpp model_manager.cpp signals.cpp systemd.cpp
  PUBLIC sluice_grpc sluice_http sluice_loading)
