sluice_library(remote
  SOURCES connection.cpp executor.cpp far_model.cpp infer_messages.cpp
  PUBLIC sluice_scheduler
  PRIVATE sluice_grpc_support)
