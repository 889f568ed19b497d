sluice_library(remote
  SOURCES balancer.cpp connection.cpp far_model.cpp host.cpp infer_messages.cpp
  PUBLIC sluice_scheduler
  PRIVATE sluice_grpc_support)
