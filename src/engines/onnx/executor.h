#pragma once

#include <onnxruntime_cxx_api.h>

#include <atomic>

#include "core/stage_model.h"
#include "engines/onnx/model.h"

namespace sluice {

struct OnnxSession {
  OnnxSession() = default;
  explicit OnnxSession(Ort::Session opened) : session(std::move(opened)) {}

  // The engine makes those of `fetched` that are null. The caller owns them, even after an error.
  std::optional<Error> run(std::span<const char* const> feed_names, std::span<const OrtValue* const> feeds,
                           std::span<const char* const> fetch_names, std::span<OrtValue*> fetched);
  std::optional<Error> run(const Ort::IoBinding& binding);
  std::uint64_t working_bytes() const;

  std::atomic<bool> pool_trapped = false;  // set by the DivisionGuards of its intra-op threads
  Ort::Session session{nullptr};
  std::uint64_t bytes_at_rest = 0;  // of its arena, once it has loaded
  bool flushes_underflow = false;
};

// With an intra-op thread on each of `cpus` but the first, which is for the caller.
std::shared_ptr<OnnxSession> open_pinned_session(const OnnxModel& model, Ort::SessionOptions options,
                                                 const std::vector<int>& cpus);

// Runs a session on tensors, by position.
class OnnxExecutor final : public Executor {
 public:
  // Other executors may run the same session at the same time, unless it has intra-op threads.
  OnnxExecutor(std::shared_ptr<OnnxSession> session, std::vector<std::string> inputs,
               std::vector<std::string> outputs);
  OnnxExecutor(const OnnxExecutor&) = delete;
  OnnxExecutor& operator=(const OnnxExecutor&) = delete;

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) override;
  std::uint64_t working_bytes() const override;

 private:
  std::shared_ptr<OnnxSession> session_;
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
  std::vector<const char*> fetch_names_;

  // Kept between runs for their capacity.
  std::vector<const char*> feed_names_;
  std::vector<const OrtValue*> feeds_;
  std::vector<Ort::Value> borrowed_;
  std::vector<OrtValue*> fetched_;
  std::vector<Ort::Value> results_;
};

// On CPUs. `optimized` says that the model comes from optimize_for_this_cpu.
std::vector<std::unique_ptr<Executor>> make_onnx_executors(const OnnxModel& model, bool optimized,
                                                           const ExecutorRequest& request);

}  // namespace sluice
