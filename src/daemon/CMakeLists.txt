sluice_library(daemon
  SOURCES config.cpp core_shares.cpp daemon.cpp endpoints.cpp model_loader.cpp model_manager.cpp
          plan_cache.cpp signals.cpp systemd.cpp
  PUBLIC sluice_grpc sluice_http sluice_partitioner
  PRIVATE sluice_numpy)
