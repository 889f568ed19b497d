add_executable(unit-tests
  compare_test.cpp core_test.cpp dealing_test.cpp division_guard_test.cpp entrance_test.cpp failover_test.cpp
  npy_test.cpp report_test.cpp request_decoder_test.cpp rows_test.cpp scheduler_property_test.cpp
  scheduler_test.cpp search_property_test.cpp search_test.cpp small_model_test.cpp topology_test.cpp tvm_format_test.cpp
  tvm_host_test.cpp)
target_link_libraries(unit-tests PRIVATE sluice_daemon sluice_numpy sluice_onnx sluice_tvm ONNX::onnx
  GTest::gmock_main)
set_target_properties(unit-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
sluice_link_onnxruntime_into(${CMAKE_CURRENT_BINARY_DIR})
gtest_discover_tests(unit-tests DISCOVERY_MODE PRE_TEST)
