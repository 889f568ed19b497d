#pragma once

#include <span>

#include "formats/onnx/model.h"
#include "tensor/tensor.h"

namespace sluice {

// CUDA's kernels answer with a made-up number, or write out of bounds, where the CPU's refuse an index out of
// range or an integer divisor of zero. These checks refuse the same on the host, wherever a stage's input
// reaches such an operand with its values unchanged, and the size that it indexes is known before the run.
class InputChecks {
 public:
  // `inputs` names the tensors of a run, in order.
  InputChecks(const OnnxModel& model, const std::vector<std::string>& inputs);

  bool reads(std::size_t input) const;

  // Throws, naming the input and the value. Each input for which `reads` is true must be on the host.
  void require_valid(std::span<const Tensor> inputs) const;

 private:
  // The size of a dimension: a constant, or that of an input's axis.
  struct Extent {
    std::int64_t size = 0;
    std::optional<std::pair<std::size_t, std::size_t>> input_axis;
  };

  struct Check {
    std::size_t input = 0;
    std::string name;  // of the input
    std::string op;
    bool narrowed = false;  // the value is cast to 32 bits before its use
    bool counts_from_end = true;
    bool is_divisor = false;
    bool is_tuples = false;  // the last axis holds an index for each of the first extents
    std::vector<std::optional<Extent>> extents;

    std::int64_t size_at(std::size_t position, std::span<const Tensor> inputs) const;  // negative if unknown
    void require_valid(std::int64_t value, std::int64_t size) const;
    void run(std::span<const Tensor> inputs) const;
  };

  class Finder;

  std::vector<Check> checks_;
};

}  // namespace sluice
