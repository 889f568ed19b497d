#pragma once

#include <span>

#include "core/tensor.h"

namespace sluice {

// Runs one replica of a stage. One thread at a time calls it.
class Executor {
 public:
  virtual ~Executor() = default;

  // Sets every output, or throws and stays usable. Other stages may be reading the inputs. The outputs
  // stay valid through later runs and after the executor is gone.
  virtual void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) = 0;

  // Whether no input makes a run much longer than another, and a run may be on any thread.
  virtual bool has_fixed_cost() const { return false; }

  // Whether a run is slow unless its shapes are among the few that it has run lately.
  virtual bool prefers_few_shapes() const { return false; }

  // The memory that its runs have needed, apart from the weights. Any thread may call this.
  virtual std::uint64_t working_bytes() const { return 0; }
};

}  // namespace sluice
