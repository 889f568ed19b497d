#pragma once

#include <vector>

namespace sluice {

using CpuList = std::vector<int>;

// Cores for `count` more models, beside others that have the `taken` ones. They share out the free cores
// evenly. If those are too few, each gets an equal part of the machine, where it is used least.
std::vector<CpuList> share_cores(const CpuList& usable, const std::vector<CpuList>& taken, std::size_t count);

}  // namespace sluice
