sluice_library(kubernetes SOURCES export.cpp PUBLIC sluice_local)
sluice_embed(sluice_kubernetes pod.yaml policy.yaml)
