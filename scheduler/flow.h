#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "platform/device.h"
#include "scheduler/itinerary.h"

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

  // An input that, in a sequence, is an output of the request before. A call with sequences has neither.
  struct State {
    struct Rows {
      std::size_t axis = 0;
      std::size_t input = 0;  // among such a call's own
      std::size_t input_axis = 0;
    };

    std::size_t input = 0;
    std::size_t output = 0;  // a position in `outputs`
    std::size_t stage = 0;
    DataType type = DataType::kFloat32;
    Shape first_shape;         // of the zeros that it starts as
    std::optional<Rows> rows;  // where one of those sizes comes from
    bool may_be_remote = false;
  };

  std::size_t input_count = 0;
  std::vector<Stage> stages;  // at least one, each after the stages that it reads
  std::vector<std::size_t> outputs;
  bool is_inline = false;  // callers run the stages; all have equally many replicas, and none is asynchronous
  std::vector<State> states;
  std::uint64_t max_state_bytes = 0;
  std::optional<std::size_t> lane_input;  // of INT64, whose first element is the call's lane
  std::function<std::unique_ptr<Itinerary>(const Itinerary::Start&)> make_itinerary;  // for each call, if set
};

}  // namespace sluice
