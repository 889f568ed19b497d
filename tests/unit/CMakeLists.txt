add_executable(unit-tests
  assignment_test.cpp batcher_test.cpp byte_budget_test.cpp compare_test.cpp connections_test.cpp core_test.cpp
  division_guard_test.cpp failover_test.cpp generation_test.cpp npy_test.cpp report_test.cpp request_decoder_test.cpp rows_test.cpp scheduler_property_test.cpp scheduler_test.cpp
  search_property_test.cpp search_test.cpp topology_test.cpp toy_engine_test.cpp tuning_test.cpp
  tvm_format_test.cpp
  tvm_host_test.cpp worker_test.cpp worst_case_test.cpp)
target_link_libraries(unit-tests PRIVATE sluice_daemon sluice_numpy sluice_onnxruntime sluice_tvm ONNX::onnx
  GTest::gmock_main)
target_compile_definitions(unit-tests PRIVATE SLUICE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set_target_properties(unit-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
sluice_link_onnxruntime_into(${CMAKE_CURRENT_BINARY_DIR})
gtest_discover_tests(unit-tests DISCOVERY_MODE PRE_TEST)
