# A model as it runs. It links no engine, so neither does the server.
sluice_library(deployment SOURCES deployment.cpp request_limits.cpp PUBLIC sluice_generation)

sluice_library(loading
  SOURCES bundle_samples.cpp core_shares.cpp deploy.cpp destination.cpp isolated_model.cpp language_model.cpp
          model_config.cpp opened_model.cpp padding_probe.cpp plan_cache.cpp trusted_inputs.cpp warm_up.cpp worker_main.cpp worker_tasks.cpp
  PUBLIC sluice_deployment sluice_partitioner sluice_worker
  PRIVATE sluice_kubernetes sluice_numpy sluice_tvm_format)
