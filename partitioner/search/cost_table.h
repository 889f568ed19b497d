#pragma once

#include <limits>

#include "partitioner/search/cost_graph.h"

namespace sluice {

inline constexpr double kUnlimited = std::numeric_limits<double>::infinity();
inline constexpr std::size_t kMostPools = 8;
inline constexpr std::size_t kMostDevicesInPool = 8192;

// A graph, the devices that could run it, and all of the times. Any one unit of time will do.
struct CostTable {
  // The nodes' times in a replica that spans `width` devices and runs `batch` samples at once.
  struct Timing {
    std::size_t width = 1;
    std::size_t batch = 1;
    std::vector<double> times;  // by node, for each sample; kUnlimited where it cannot run
  };

  // Devices that are alike. Each core is one.
  struct Pool {
    std::string kind;              // "cpu", "cuda", "accelerator"
    std::vector<int> ids;          // neighbours are closest to each other
    double memory = kUnlimited;    // bytes for the weights of one replica
    double time_per_byte = 0;      // to send or to receive a tensor
    double time_per_transfer = 0;  // paid once for a whole batch
    std::vector<Timing> timings;
  };

  CostGraph graph;
  std::vector<Pool> pools;
  bool in_seconds = true;

  std::string_view unit_suffix() const { return in_seconds ? " s" : ""; }
};

}  // namespace sluice
