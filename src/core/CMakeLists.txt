sluice_library(core
  SOURCES buffer_pool.cpp cgroup.cpp data_type.cpp device.cpp division_guard.cpp files.cpp log.cpp
          machine.cpp scratch_dir.cpp signature.cpp tensor.cpp text.cpp thread.cpp
  PUBLIC Boost::headers fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE Hwloc::hwloc spdlog::spdlog)
