#pragma once

#include <memory>
#include <string>
#include <vector>

#include "platform/device.h"
#include "scheduler/executor.h"

namespace sluice {

// What the scheduler runs: executors, wired through numbered values. Values below `input_count` are
// the request's inputs. Each of the others is the output of exactly one stage.
struct Flow {
  struct Replica {
    std::unique_ptr<Executor> executor;
    Device device;
  };

  struct Stage {
    std::string name;
    std::vector<std::size_t> inputs;
    std::vector<std::size_t> outputs;
    std::vector<Replica> replicas;  // at least one
    std::uint64_t weight_bytes = 0;
  };

  std::size_t input_count = 0;
  std::vector<Stage> stages;  // at least one, each after the stages that it reads
  std::vector<std::size_t> outputs;
  bool is_inline = false;  // callers run the stages; all have equally many replicas, and none is asynchronous
};

}  // namespace sluice
