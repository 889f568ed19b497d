sluice_library(kubernetes SOURCES export.cpp manifests.cpp PUBLIC sluice_local)
sluice_embed(sluice_kubernetes deploy.sh make-secret.sh pod.yaml policy.yaml)
