#pragma once

#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>

#include <cstring>
#include <functional>
#include <openvino/op/op.hpp>
#include <thread>

namespace sluice::openvino {

// Tells of the threads that compute a request's runs, so that they can be pinned to its replica's cores.
//
// A run takes any free stream, which is a thread of OpenVINO's with a TBB arena. OpenVINO keeps both private,
// and runs no code of its caller's there but operators. So a model gets one more: see `EnterStream`.
class StreamThreads final : public tbb::task_scheduler_observer {
 public:
  explicit StreamThreads(std::function<void(std::size_t)> on_joining) : on_joining_(std::move(on_joining)) {}
  ~StreamThreads() override { observe(false); }
  StreamThreads(const StreamThreads&) = delete;
  StreamThreads& operator=(const StreamThreads&) = delete;

  // The input of an EnterStream, which is this object's address.
  ov::Tensor as_input() {
    ov::Tensor tensor(ov::element::u8, {sizeof(void*)});
    void* const address = this;
    std::memcpy(tensor.data(), static_cast<const void*>(&address), sizeof address);
    return tensor;
  }

  static StreamThreads& from(const ov::Tensor& input) {
    void* address = nullptr;
    std::memcpy(static_cast<void*>(&address), input.data(), sizeof address);
    return *static_cast<StreamThreads*>(address);
  }

  // On the stream's thread, as each run begins.
  void enter() {
    on_joining_(0);
    if (tbb::this_task_arena::max_concurrency() == 1) return;
    if (std::exchange(stream_, std::this_thread::get_id()) == std::this_thread::get_id()) return;
    observe(false);
    observe(true);
  }

  void on_scheduler_entry(bool is_worker) override {
    if (is_worker) on_joining_(static_cast<std::size_t>(tbb::this_task_arena::current_thread_index()));
  }

 private:
  std::function<void(std::size_t)> on_joining_;
  std::thread::id stream_;
};

// An operator that computes nothing.
class EnterStream final : public ov::op::Op {
 public:
  OPENVINO_OP("EnterStream")

  explicit EnterStream(const ov::Output<ov::Node>& input) : Op({input}) {
    constructor_validate_and_infer_types();
  }

  void validate_and_infer_types() override { set_output_type(0, ov::element::u8, ov::Shape{1}); }

  std::shared_ptr<ov::Node> clone_with_new_inputs(const ov::OutputVector& inputs) const override {
    return std::make_shared<EnterStream>(inputs.at(0));
  }

  bool has_evaluate() const override { return true; }

  bool evaluate(ov::TensorVector& /*outputs*/, const ov::TensorVector& inputs) const override {
    StreamThreads::from(inputs.at(0)).enter();
    return true;
  }
};

}  // namespace sluice::openvino
