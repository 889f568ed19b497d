#pragma once

#include <onnxruntime_cxx_api.h>

#include <atomic>

#include "engines/engine.h"
#include "formats/onnx/model.h"

namespace sluice {

struct OnnxSession {
  OnnxSession() = default;
  explicit OnnxSession(Ort::Session opened) : session(std::move(opened)) {}

  std::atomic<bool> pool_trapped = false;  // set by the DivisionGuards of its intra-op threads
  bool flushes_underflow = false;
  Ort::Session session{nullptr};
};

// With an intra-op thread on each of `cpus` but the first, which is for the caller.
std::shared_ptr<OnnxSession> open_pinned_session(const OnnxModel& model, Ort::SessionOptions options,
                                                 const std::vector<int>& cpus);

// Runs a session on tensors, by position.
class OnnxExecutor final : public Executor {
 public:
  // Other executors may run the same session at the same time, unless it has intra-op threads.
  //
  // Wrapping a tiny tensor for the engine costs more than copying it. So with `keeps_values`, for a model
  // that has a worst-case time, the engine's values stay from run to run and tensors are copied in and out.
  OnnxExecutor(std::shared_ptr<OnnxSession> session, std::vector<std::string> inputs,
               std::vector<std::string> outputs, bool keeps_values = false);
  OnnxExecutor(const OnnxExecutor&) = delete;
  OnnxExecutor& operator=(const OnnxExecutor&) = delete;

  // As in ExecutorRequest.
  void write_in_place(const std::map<std::size_t, std::size_t>& inputs_by_output);

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) override;
  std::uint64_t working_bytes() const override { return working_bytes_.load(std::memory_order_relaxed); }

 private:
  struct Slot {
    std::string name;
    Tensor kept;  // the memory of `value`, if that stays from run to run
    Ort::Value value{nullptr};
    std::optional<std::size_t> overwrites;  // an input
  };

  const OrtValue* feed(Slot& slot, const Tensor& input) const;
  void run_session(const RunContext& context);
  Tensor fetch(std::size_t output, std::span<const Tensor> inputs);

  std::shared_ptr<OnnxSession> session_;
  bool keeps_values_;
  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
  Ort::RunOptions run_options_;
  std::atomic<std::uint64_t> working_bytes_ = 0;

  // The arguments of a run, kept for their capacity.
  std::vector<const char*> feed_names_;
  std::vector<const OrtValue*> feeds_;
  std::vector<const char*> fetch_names_;
  std::vector<OrtValue*> fetched_;
};

// On CPUs.
std::vector<std::unique_ptr<Executor>> make_onnx_executors(const OnnxModel& model,
                                                           const ExecutorRequest& request);

}  // namespace sluice
