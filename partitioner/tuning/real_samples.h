#pragma once

#include <functional>

#include "partitioner/plan.h"
#include "source/source.h"

namespace sluice {

// The .npz files of a folder, by name. Throws if it has none.
std::vector<std::filesystem::path> list_samples(const std::filesystem::path& folder);

// Makes the first of the options' samples the request to measure with, unless they describe another.
void measure_with_first_sample(PartitionOptions& options);

// The user's requests, with the answers of the model as it is written.
class RealSamples {
 public:
  using Run = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

  // Every second sample is for the search, up to a few, and the rest are held out.
  RealSamples(const std::filesystem::path& folder, const Source& source);

  std::size_t searched_count() const { return searched_.size(); }
  std::size_t held_out_count() const { return held_out_.size(); }

  // The largest error of any output, as a share of that output's largest value.
  double searched_error(const Run& run) const { return error_on(searched_, run); }
  double held_out_error(const Run& run) const { return error_on(held_out_, run); }

 private:
  struct Case {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  static double error_on(const std::vector<Case>& cases, const Run& run);

  std::vector<Case> searched_;
  std::vector<Case> held_out_;
};

}  // namespace sluice
