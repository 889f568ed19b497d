#pragma once

#include "core/device.h"
#include "pipeline/pipeline.h"

namespace sluice {

// Where a stage runs.
struct Seat {
  std::vector<Device> replicas;
  double cores = 0;  // its share of them
};

// One device for each core of these. No devices means every usable core.
std::vector<Device> single_cores(const std::vector<Device>& devices);

// Deals devices out to stages, in order. Named devices stay whole if there is one for each stage; otherwise
// their cores are dealt singly. A stage with several has a replica on each, and with more stages than cores,
// neighbours share one.
std::vector<Seat> deal_seats(const std::vector<Device>& devices, std::size_t stage_count);

// Seats every stage on `devices`, whatever it had.
void place_all(Pipeline& pipeline, const std::vector<Device>& devices);

// Seats the stages that have no device on those of these cores that no stage has, or on all of them if none
// is left.
void place_the_rest(Pipeline& pipeline, const std::vector<Device>& devices = {});

}  // namespace sluice
