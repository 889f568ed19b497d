add_executable(sluice
  arguments.cpp bundle_commands.cpp check_command.cpp devices_command.cpp http_client.cpp import_command.cpp
  generate_command.cpp inspect_command.cpp
  main.cpp params_command.cpp plan_command.cpp profile_command.cpp profile_tables.cpp report.cpp run_command.cpp
  self_description.cpp serve_command.cpp status_command.cpp)
target_link_libraries(sluice PRIVATE sluice_daemon sluice_grpc_support sluice_numpy sluice_triton CLI11::CLI11 OpenSSL::SSL)
set_source_files_properties(http_client.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
sluice_embed(sluice completion.bash sluice.1)
add_dependencies(sluice modules)

if(SLUICE_SANITIZERS MATCHES thread)
  target_link_options(sluice PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/private_templates.map)
endif()
