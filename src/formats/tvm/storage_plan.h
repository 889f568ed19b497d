#pragma once

#include "formats/tvm/graph.h"

namespace sluice::tvm {

// Which entries share memory. The buffers' numbers are valid as TVM's storage ids.
struct StoragePlan {
  enum class Use : std::uint8_t {
    kArgument,  // an input or a weight, which nothing writes
    kOutput,    // written once, and read after the run
    kScratch,   // reused once the last reader of its entry has run
  };

  struct Buffer {
    Use use = Use::kScratch;
    std::size_t bytes = 0;
  };

  std::vector<Buffer> buffers;
  std::vector<std::size_t> buffer_of;  // by entry; a view has the buffer of what it shows
};

StoragePlan plan_storage(const Graph& graph);

}  // namespace sluice::tvm
