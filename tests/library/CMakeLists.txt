# Sees only what users see: the public headers and libsluice.so.
add_executable(library-tests library_test.cpp)
target_link_libraries(library-tests PRIVATE Sluice::sluice sluice_options GTest::gmock_main)
target_compile_definitions(library-tests PRIVATE SLUICE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set_target_properties(library-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
gtest_discover_tests(library-tests DISCOVERY_MODE PRE_TEST)
