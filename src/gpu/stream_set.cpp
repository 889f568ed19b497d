#include "gpu/stream_set.h"

#include <cstring>
#include <exception>
#include <new>
#include <utility>

namespace sluice::gpu {
namespace {

void wait_for_all(Stream& stream, const std::vector<EventPtr>& events) {
  for (const EventPtr& event : events) stream.wait(*event);
}

std::shared_ptr<void> pageable_memory(std::size_t bytes) {
  constexpr std::align_val_t kBoundary{256};
  return {::operator new(bytes, kBoundary), [](void* memory) { ::operator delete(memory, kBoundary); }};
}

}  // namespace

GpuRun::~GpuRun() {
  try {
    wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the driver has noted a fatal fault
  }
}

// Without pinned memory the driver stages the copy itself, which is slower and as right.
BufferPtr GpuRun::upload(const void* host, std::size_t bytes) {
  BufferPtr to = streams_.gpu->acquire(bytes);
  if (bytes == 0) return to;
  const BufferPtr staging = streams_.gpu->pool(Memory::kPinned).acquire(bytes);
  if (staging) {
    staging->settle();
    host = std::memcpy(staging->data(), host, bytes);
  }
  Stream& stream = *streams_.in;
  wait_for_all(stream, to->before_writing());
  const EventPtr began = stream.record();
  stream.upload(to->data(), host, bytes);
  const EventPtr ended = ends_.emplace_back(stream.record());
  copies_.push_back({began, ended});
  to->was_written(ended);
  if (staging) staging->was_read(ended);
  return to;
}

BufferPtr GpuRun::fetch(Link& link, const BufferPtr& from, std::size_t bytes) {
  BufferPtr to = streams_.gpu->acquire(bytes);
  if (bytes == 0) return to;
  std::vector<EventPtr> after = to->before_writing();
  for (EventPtr& event : from->before_reading()) {
    ends_.push_back(event);  // so that a fault on the sender's device fails this run too
    after.push_back(std::move(event));
  }
  const EventPtr ended = copies_.emplace_back(link.copy(to->data(), from->data(), bytes, after)).ended;
  ends_.push_back(ended);
  to->was_written(ended);
  from->was_read(ended);
  return to;
}

void GpuRun::compute(std::span<const BufferPtr> inputs, const std::function<void(Stream&)>& work) {
  Stream& stream = *streams_.compute;
  for (const BufferPtr& input : inputs) wait_for_all(stream, input->before_reading());
  const EventPtr began = stream.record();
  std::exception_ptr failure;
  try {
    streams_.gpu->context().call_engine([&] { work(stream); });
  } catch (...) {
    failure = std::current_exception();  // some of it may be on the stream
  }
  computing_ = {began, ends_.emplace_back(stream.record())};
  for (const BufferPtr& input : inputs) input->was_read(computing_.ended);
  for (const BufferPtr& output : outputs_) output->was_written(computing_.ended);
  if (failure) std::rethrow_exception(failure);
}

BufferPtr GpuRun::output(std::size_t bytes) {
  BufferPtr buffer = streams_.gpu->acquire(bytes);
  wait_for_all(*streams_.compute, buffer->before_writing());
  return outputs_.emplace_back(std::move(buffer));
}

BufferPtr GpuRun::adopt(std::shared_ptr<void> memory, std::size_t bytes) {
  return outputs_.emplace_back(std::make_shared<Buffer>(streams_.gpu->context(), std::move(memory), bytes));
}

std::shared_ptr<void> GpuRun::download(const BufferPtr& from, std::size_t bytes) {
  const BufferPtr pinned = streams_.gpu->pool(Memory::kPinned).acquire(bytes);
  std::shared_ptr<void> host =
      pinned ? std::shared_ptr<void>(pinned, pinned->data()) : pageable_memory(bytes);
  if (bytes == 0) return host;
  in_use_.push_back(host);
  Stream& stream = *streams_.out;
  wait_for_all(stream, from->before_reading());
  if (pinned) wait_for_all(stream, pinned->before_writing());
  const EventPtr began = stream.record();
  stream.download(host.get(), from->data(), bytes);
  const EventPtr ended = ends_.emplace_back(stream.record());
  copies_.push_back({began, ended});
  from->was_read(ended);
  if (pinned) pinned->was_written(ended);
  return host;
}

// Waits for all of the work even after a failure, as the host's memory is about to go.
void GpuRun::wait() {
  std::exception_ptr failure;
  for (const EventPtr& end : std::exchange(ends_, {})) {
    try {
      end->wait();
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  }
  outputs_.clear();
  in_use_.clear();
  if (failure) std::rethrow_exception(failure);
}

double GpuRun::copy_seconds() const {
  double seconds = 0;
  for (const Interval& copy : copies_) seconds += copy.seconds();
  return seconds;
}

}  // namespace sluice::gpu
