#pragma once

#include "base/mutex.h"
#include "engines/onnxruntime/cuda/provider.h"

namespace sluice {

// One session on the CUDA provider. Outputs in its arena must keep it alive. One thread at a time runs it.
class CudaSession {
 public:
  explicit CudaSession(std::shared_ptr<const CudaModel> model,
                       CudaModel::Launches launches = CudaModel::Launches::kOneByOne);
  ~CudaSession();
  CudaSession(const CudaSession&) = delete;
  CudaSession& operator=(const CudaSession&) = delete;

  const Ort::Session& session() const { return session_; }
  Ort::IoBinding& binding() { return binding_; }

  // Enqueues a run on what is bound.
  void run();

  std::uint64_t working_bytes() const;  // any thread may call this

 private:
  std::shared_ptr<const CudaModel> model_;
  Ort::Session session_;
  Ort::IoBinding binding_;
  Ort::RunOptions without_waiting_;
  std::uint64_t bytes_at_rest_;
  std::uint64_t runs_ = 0;
};

// The sessions of one replica. A session rebuilds its convolutions' cuDNN plans when its shapes change, which
// can take many times as long as a run. So a stage that has convolutions and dynamic shapes keeps a session
// for each of a few shapes, over one copy of the weights.
class CudaSessions {
 public:
  // With `has_others`, sessions that are not among these share the weights too.
  CudaSessions(CudaModel model, bool has_others);

  const CudaModel& model() const { return *model_; }
  const std::shared_ptr<const CudaModel>& shared_model() const { return model_; }
  bool has_one_for_each_shape() const { return for_each_shape_; }

  // One thread at a time may call first, session_for and close_all_but_first.
  const CudaSession& first() const { return *slots_.front().session; }
  std::shared_ptr<CudaSession> session_for(std::span<const Tensor> inputs);

  // Frees every session but the first, which the next run then gets whatever its shapes.
  void close_all_but_first();

  std::uint64_t working_bytes() const;  // any thread may call this

 private:
  struct Slot {
    std::shared_ptr<CudaSession> session;
    std::vector<Shape> shapes;  // the input shapes of the session's last run
    int octave = 0;             // the bit width of the number of elements in `shapes`
    std::uint64_t last_use = 0;
  };

  Slot& slot_to_take(int octave);

  bool for_each_shape_;
  std::shared_ptr<const CudaModel> model_;
  mutable Mutex mutex_;  // held to resize slots_ and by working_bytes; the running thread reads unlocked
  std::vector<Slot> slots_;
  std::uint64_t uses_ = 0;
};

}  // namespace sluice
