sluice_library(remote
  SOURCES balancer.cpp completions.cpp connection.cpp far_model.cpp host.cpp host_watch.cpp infer_messages.cpp
          itinerary.cpp link.cpp neighbours.cpp survey.cpp
  PUBLIC sluice_scheduler
  PRIVATE sluice_grpc_support)
