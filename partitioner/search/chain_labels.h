#pragma once

#include "partitioner/search/growing_stage.h"

namespace sluice::planning {

// The dynamic program that asks whether some chain of stages keeps every stage within a target time.
//
// A place is a set of blocks that holds all of its own predecessors, and a stage leads from one place to a
// larger one. A place keeps each way to reach it that no other beats in both devices and latency. With the
// target given, a stage's replicas follow from its time, and a way that leaves too few devices for the rest
// of the work is dropped at once. The caller walks the places, smaller ones first.
class ChainLabels {
 public:
  using Place = std::uint32_t;

  struct Step {
    Place from = 0;
    Place to = 0;
    Split::UniformGroup group;
  };

  // Place 0 is the start. With a limit on the ways that a place keeps, a chain may be missed.
  ChainLabels(const Problem& problem, const GrowingStage& stage, double target, std::size_t most_ways);

  bool reached(Place place) const { return place < places_.size() && !places_[place].ways.empty(); }

  // Makes `place` the start of the stages that are tried next.
  void depart_from(Place place);

  // False if neither the stage nor any larger one can meet the target.
  bool may_grow() const;

  // Tries the stage as it stands. Returns whether a way survives, which `arrive_at` then records.
  bool try_stage(bool is_last);
  void arrive_at(Place place);

  // The stages of the best chain to a place that was reached, in order.
  std::vector<Step> steps_to(Place place) const;

 private:
  struct Way {
    DeviceCounts spare{};
    std::uint32_t stages = 0;
    double latency = 0;
    double slowest = 0;
    Place from = 0;
    std::uint32_t from_way = 0;
    Split::UniformGroup group;
  };

  struct Stop {
    std::vector<Way> ways;
    GrowingStage::Work work_left{};
  };

  bool can_finish(const Way& way, bool is_last) const;
  bool beats(const Way& first, const Way& second) const;

  const Problem& problem_;
  const GrowingStage& stage_;
  const double target_;
  const std::size_t most_ways_;
  std::vector<Stop> places_;

  Place origin_ = 0;
  std::vector<double> most_time_;  // by mode, for any way from the origin
  Stop arrivals_;
};

}  // namespace sluice::planning
