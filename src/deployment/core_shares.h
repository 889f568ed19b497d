#pragma once

#include <vector>

namespace sluice {

using CpuList = std::vector<int>;

// Cores for `count` more models, beside others that have the `taken` ones. They share out the free cores
// evenly. If those are too few, each gets an equal part of the machine, where it is used least.
std::vector<CpuList> share_cores(const CpuList& usable, const std::vector<CpuList>& taken, std::size_t count);

// What a model asks of a machine that it shares.
struct CoreNeeds {
  CpuList chosen;              // by its owner
  bool wants_a_share = false;  // Sluice is to place some or all of it
};

// The cores for each of these new models, beside older ones that have the `taken` cores. A model's list is
// empty if it wants no share, or if the machine is its own.
std::vector<CpuList> place_models(const std::vector<CoreNeeds>& models, std::vector<CpuList> taken);

}  // namespace sluice
