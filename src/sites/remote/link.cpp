#include "sites/remote/link.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include "base/log.h"
#include "base/text.h"
#include "protocol/grpc_support.h"

namespace sluice::remote {

std::shared_ptr<Link> Link::open(std::shared_ptr<Connection> connection, Completions& completions,
                                 std::function<void(const Link&, const Error&)> closed) {
  const Clock::duration timeout = connection->timeout();
  auto link = std::make_shared<Link>(std::move(connection), completions);
  Link& self = *link;
  const Lock lock(self.mutex_);
  self.stream_ = self.connection_->prepare_link(self.context_, completions.queue());
  self.stream_->StartCall(self.then(&Link::on_started));
  for (const auto due = Clock::now() + timeout; !self.was_welcomed_ && !self.failure_;) {
    if (self.changed_.wait_until(self.mutex_, due)) continue;
    self.close();
    throw silence_of(timeout);
  }
  if (self.failure_) throw Error(*self.failure_);
  self.closed_ = std::move(closed);
  return link;
}

void* Link::then(void (Link::*step)(bool)) {
  return completions_.tag([self = shared_from_this(), step](bool ok) { (*self.*step)(ok); });
}

bool Link::is_open() const {
  const Lock lock(mutex_);
  return !is_ending_;
}

std::uint64_t Link::ask(Frame frame, Handler handler, Clock::time_point due) {
  const Lock lock(mutex_);
  frame.header.set_id(++last_id_);
  send(std::move(frame));
  questions_[last_id_] = {std::move(handler), due};
  return last_id_;
}

void Link::tell(Frame frame) {
  const Lock lock(mutex_);
  send(std::move(frame));
}

// A message over the host's limit would end the link, and every other run on it.
void Link::send(Frame frame) {
  if (is_ending_) fail(ErrorCode::kUnavailable, "{}", failure_ ? failure_->what() : "its link has closed");
  if (const std::uint64_t size = frame.payload() + frame.header.ByteSizeLong() + sizeof(std::uint32_t);
      size > welcome_.max_body()) {
    fail(ErrorCode::kTooLarge,
         "its tensors take {}, over {}; raise that host's max_body, or cut where less crosses",
         format_bytes(size), format_bytes(welcome_.max_body()));
  }
  const std::uint64_t id = frame.header.id();
  outgoing_.push_back({id, buffer_of(std::move(frame).encode())});
  write_next();
}

void Link::write_next() {
  if (is_writing_ || is_ending_ || outgoing_.empty()) return;
  is_writing_ = true;
  stream_->Write(outgoing_.front().bytes, then(&Link::on_written));
  outgoing_.pop_front();
}

void Link::cancel(std::uint64_t run) {
  const Lock lock(mutex_);
  auto question = questions_.extract(run);
  if (!question) return;
  completions_.post(
      [handler = std::move(question.mapped().handler)] { handler(grpc::Status::CANCELLED, nullptr); });
  if (closes_when_idle_ && questions_.empty()) return close();
  if (std::erase_if(outgoing_, [&](const Outgoing& each) { return each.id == run; }) > 0 || is_ending_)
    return;
  Frame frame;
  frame.header.set_cancelled_run(run);
  outgoing_.push_back({0, buffer_of(std::move(frame).encode())});
  write_next();
}

void Link::close() {
  context_.TryCancel();
}

void Link::close_when_idle() {
  const Lock lock(mutex_);
  closes_when_idle_ = true;
  if (questions_.empty()) close();
}

void Link::close_if_overdue() {
  const Lock lock(mutex_);
  if (std::ranges::any_of(questions_,
                          [now = Clock::now()](const auto& each) { return each.second.due < now; }))
    close();
}

void Link::on_started(bool /*ok*/) {
  const Lock lock(mutex_);
  stream_->Read(&incoming_, then(&Link::on_read));
}

void Link::on_written(bool ok) {
  const Lock lock(mutex_);
  is_writing_ = false;
  is_ending_ |= !ok;
  write_next();
  finish_if_quiet();
}

void Link::on_read(bool ok) {
  try {
    if (ok) {
      grpc::ProtoBufferReader bytes(&incoming_);
      FrameReader frame(bytes, incoming_.Length());
      take(frame);
    }
  } catch (const std::exception& error) {
    log::warning("closing a link: {}", error.what());
    close();
  }
  incoming_.Clear();
  const Lock lock(mutex_);
  if (ok) return stream_->Read(&incoming_, then(&Link::on_read));
  is_reading_ = false;
  is_ending_ = true;
  finish_if_quiet();
}

void Link::finish_if_quiet() {
  if (!is_reading_ && !is_writing_) stream_->Finish(&status_, then(&Link::on_finished));
}

void Link::take(FrameReader& frame) {
  Handler handler;
  {
    const Lock lock(mutex_);
    if (!std::exchange(was_welcomed_, true)) {
      welcome_ = frame.header().welcome();
      return changed_.notify_all();
    }
    auto question = questions_.extract(frame.header().id());
    if (!question) return;  // it was cancelled
    handler = std::move(question.mapped().handler);
    if (closes_when_idle_ && questions_.empty()) close();
  }
  const wire::Result& result = frame.header().result();
  const grpc::Status status(static_cast<grpc::StatusCode>(result.status()), std::string(result.message()));
  handler(status, status.ok() ? &frame : nullptr);
}

// Whatever ended the link, it is no fault of the runs on it.
void Link::on_finished(bool /*ok*/) {
  const Error why =
      status_.ok() ? Error(ErrorCode::kUnavailable, "its link has closed") : connection_->explain(status_);
  std::map<std::uint64_t, Question> unanswered;
  std::function<void(const Link&, const Error&)> closed;
  {
    const Lock lock(mutex_);
    failure_ = why;
    unanswered.swap(questions_);
    closed.swap(closed_);
    outgoing_.clear();
    changed_.notify_all();
  }
  if (closed) closed(*this, why);
  for (const auto& [id, question] : unanswered) question.handler({grpc::UNAVAILABLE, why.what()}, nullptr);
}

}  // namespace sluice::remote
