# A sanitizer has its own allocator.
if(NOT SLUICE_SANITIZERS)
  add_library(allocation-log MODULE allocation_log.cpp)
  target_link_libraries(allocation-log PRIVATE sluice_options)
endif()
