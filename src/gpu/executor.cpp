#include "gpu/executor.h"

#include <algorithm>

namespace sluice {
namespace {

// After one, even work that seems to have ended well may have been cut short.
void require_no_fatal_fault(const gpu::Gpu& gpu) {
  if (const auto fault = gpu.driver().fatal_fault())
    fail(ErrorCode::kUnavailable, "the GPU is lost: {}", *fault);
}

template <typename Step>
std::optional<Error> error_of(const Step& step) {
  try {
    step();
    return std::nullopt;
  } catch (const std::exception& error) {
    return as_error(error);
  }
}

}  // namespace

GpuExecutor::GpuExecutor(std::shared_ptr<gpu::Conveyor> conveyor, std::unique_ptr<GpuWork> work)
    : conveyor_(std::move(conveyor)), work_(std::move(work)) {}

void GpuExecutor::receive(std::size_t input, const gpu::Gpu& from, std::shared_ptr<gpu::Link> link) {
  links_[{input, &from.context()}] = std::move(link);
}

// A run that fails is waited for like any other, since part of it may be under way.
void GpuExecutor::start(Call& call) {
  const Clock::time_point started = Clock::now();
  auto trip = std::make_shared<gpu::Trip>(*conveyor_);
  std::optional<Error> refusal = error_of([&] { enqueue(*trip, call); });
  waits_.post([this, &call, started, trip = std::move(trip), refusal = std::move(refusal)]() mutable {
    Outcome outcome{.began = started, .ended = started};
    const std::optional<Error> failure = error_of([&] {
      trip->wait();
      if (!refusal) time(*trip, started, outcome);
    });
    trip.reset();
    outcome.error = error_of([&] { require_no_fatal_fault(gpu()); });
    if (!outcome.error) outcome.error = refusal ? refusal : failure;
    call.finish(std::move(outcome));
  });
}

void GpuExecutor::enqueue(gpu::Trip& trip, const Call& call) {
  require_no_fatal_fault(gpu());
  work_->check(call.inputs);
  std::vector<Tensor> inputs;
  std::vector<gpu::BufferPtr> buffers;
  for (const Tensor& given : call.inputs) {
    const Tensor& input = inputs.emplace_back(bring_in(trip, inputs.size(), given));
    if (input.gpu_buffer()) buffers.push_back(input.gpu_buffer());
  }
  trip.compute(buffers,
               [&](gpu::Stream& /*which the work knows*/) { work_->enqueue(trip, inputs, call.outputs); });

  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    Tensor& output = call.outputs[i];
    const Delivery delivery = deliveries_[i];
    if (!output.gpu_buffer() || !delivery.to_host) continue;
    output = Tensor::on_gpu(output.type(), output.shape(), delivery.on_gpu ? output.gpu_buffer() : nullptr,
                            trip.download(output.gpu_buffer(), output.byte_count()));
  }
}

// The result is in one place only.
Tensor GpuExecutor::bring_in(gpu::Trip& trip, std::size_t input, const Tensor& tensor) {
  if (!tensor.present() || !is_numeric(tensor.type())) return tensor;
  gpu::BufferPtr buffer = tensor.gpu_buffer();
  if (work_->reads_on_host(input)) return {tensor.type(), tensor.shape(), tensor.data()};
  if (!buffer || buffer->home() != &gpu().context()) {
    const auto link = buffer ? links_.find({input, buffer->home()}) : links_.end();
    buffer = link != links_.end() ? trip.fetch(*link->second, buffer, tensor.byte_count())
                                  : trip.upload(tensor.data().get(), tensor.byte_count());
  }
  return Tensor::on_gpu(tensor.type(), tensor.shape(), std::move(buffer));
}

// Events give only differences. Each run is placed after the last by the device's clock, within what the
// host saw of it.
void GpuExecutor::time(const gpu::Trip& trip, Clock::time_point started, Outcome& outcome) {
  const Clock::time_point now = Clock::now();
  const gpu::Interval& computing = trip.computing();
  const Clock::duration taken = std::clamp(duration_of(computing.seconds()), {}, now - started);
  outcome.transfer = duration_of(std::max(0.0, trip.copy_seconds()));
  outcome.ended = last_event_ ? last_end_ + duration_of(computing.ended->seconds_since(*last_event_)) : now;
  last_end_ = outcome.ended = std::clamp(outcome.ended, started + taken, now);
  outcome.began = outcome.ended - taken;
  last_event_ = computing.ended;
}

}  // namespace sluice
