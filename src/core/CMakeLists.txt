sluice_library(core
  SOURCES archive.cpp async_executor.cpp buffer_pool.cpp cgroup.cpp data_type.cpp device.cpp division_guard.cpp
          files.cpp json_value.cpp log.cpp machine.cpp pages.cpp precision.cpp process.cpp quantities.cpp scratch_dir.cpp
          signature.cpp tensor.cpp text.cpp thread.cpp work_queue.cpp
  PUBLIC Boost::headers fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE Hwloc::hwloc LibArchive::LibArchive spdlog::spdlog)
