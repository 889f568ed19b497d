sluice_library(daemon SOURCES config.cpp daemon.cpp signals.cpp PUBLIC sluice_partitioner sluice_server)
