#include "server/grpc/link_call.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include "protocol/grpc_support.h"
#include "sites/remote/neighbours.h"

namespace sluice {
namespace {

constexpr std::size_t kMostUnsentResults = 1024;  // beyond that, flow control holds the caller back

}  // namespace

std::string LinkDirectory::add(const std::shared_ptr<Orders>& orders) {
  const Lock lock(mutex_);
  return by_secret_.emplace(random_id(), orders).first->first;
}

void LinkDirectory::remove(const std::string& secret) {
  const Lock lock(mutex_);
  by_secret_.erase(secret);
}

std::shared_ptr<Orders> LinkDirectory::find(const std::string& secret) const {
  const Lock lock(mutex_);
  const auto found = by_secret_.find(secret);
  return found != by_secret_.end() ? found->second : nullptr;
}

LinkCall::LinkCall(grpc::GenericCallbackServerContext& context, std::shared_ptr<GrpcPeer> peer,
                   Service& service, LinkDirectory& directory, std::function<void(ServerCall&)> on_done)
    : ServerCall(context, std::move(peer), std::move(on_done)), service_(service), directory_(directory) {}

// A reload may revoke the token, so each frame is checked.
std::optional<Error> LinkCall::refusal() {
  try {
    service_.authorize(Operation::Kind::kInfer, caller());
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

void LinkCall::begin() {
  const std::scoped_lock lock(mutex_);
  orders_ = std::make_shared<Orders>(
      service_, peer().client(), caller(),
      [weak = weak_from_this()](std::uint64_t id, Frame result, std::shared_ptr<Inference> inference) {
        if (const auto self = weak.lock()) self->send(id, std::move(result), std::move(inference));
      });
  if (const auto error = service_.stopping() ? shutting_down() : refusal()) {
    hand_to_grpc(this);
    return finish(status_for(*error));
  }
  secret_ = directory_.add(orders_);
  hand_to_grpc(this);

  // A front connects when it starts, by when the other hosts are usually up too.
  for (const ModelSet::Entry& entry : service_.models().entries()) {
    if (entry.model && entry.model->neighbours) entry.model->neighbours->dial();
  }
  Frame frame;
  wire::Welcome& welcome = *frame.header.mutable_welcome();
  welcome.set_host(directory_.host());
  welcome.set_link(secret_);
  welcome.set_max_body(service_.limits().max_body);
  send(0, std::move(frame));
}

void LinkCall::finish(const grpc::Status& status) {
  finished_ = true;
  Finish(status);
}

void LinkCall::send(std::uint64_t id, Frame frame, std::shared_ptr<Inference> inference) {
  grpc::ByteBuffer bytes;
  try {
    frame.header.set_id(id);
    bytes = buffer_of(std::move(frame).encode());
  } catch (const Error& error) {
    return send(id, result_for(error));
  }
  const std::scoped_lock lock(mutex_);
  if (id > 0) --unanswered_;
  if (!finished_) outgoing_.push_back({bytes, std::move(inference)});
  advance();
}

// Starts whatever can happen next. The caller holds mutex_.
void LinkCall::advance() {
  if (finished_) return;
  if (!writing_since_) {
    if (ending_) return finish(*ending_);
    if (outgoing_.empty() && draining_ && unanswered_ == 0) return finish(status_for(shutting_down()));
    if (!outgoing_.empty()) {
      writing_since_ = Clock::now();
      StartWrite(&outgoing_.front().bytes);
    }
  }
  // Runs that await their inputs free no bytes, so it pauses only for those that do.
  const bool frees_bytes = !outgoing_.empty() || orders_->counts().begun > 0;
  if (finished_ || ending_ || reading_since_ || outgoing_.size() >= kMostUnsentResults ||
      (frees_bytes && service_.budget().holds_plenty(*peer().client())))
    return;
  reading_since_ = Clock::now();
  StartRead(&incoming_);
}

void LinkCall::OnReadDone(bool ok) {
  take_from_grpc(this);
  grpc::ByteBuffer bytes;
  {
    const std::scoped_lock lock(mutex_);
    bytes.Swap(&incoming_);
  }
  peer().note_delivered(bytes.Length());
  std::optional<grpc::Status> ending = ok ? std::nullopt : std::optional(grpc::Status::OK);
  try {
    const Client::Served served(*peer().client());
    if (ok) take(bytes);
  } catch (const std::exception& error) {
    ending = status_for(as_error(error));
  }
  const std::scoped_lock lock(mutex_);
  if (!ending_) ending_ = ending;
  reading_since_.reset();
  advance();
}

void LinkCall::take(grpc::ByteBuffer& bytes) {
  if (bytes.Length() == 0) fail("a frame of a link is empty");
  grpc::ProtoBufferReader stream(&bytes);
  FrameReader frame(stream, bytes.Length());
  const wire::FrameHeader& header = frame.header();
  const std::uint64_t id = header.id();
  if (const std::scoped_lock lock(mutex_); id > 0) ++unanswered_;
  const auto receipt = [weak = weak_from_this(), id](const std::optional<Error>& error) {
    if (const auto self = weak.lock(); self && id > 0) self->send(id, result_for(error));
  };

  const std::optional<Error> refused = refusal();
  if (header.has_order()) return orders_->take_order(frame, service_.stopping() ? shutting_down() : refused);
  if (refused) throw Error(*refused);
  if (header.has_cancelled_run()) {
    orders_->cancel(header.cancelled_run());
    return receipt(std::nullopt);
  }
  if (header.has_probe()) return answer_probe(header);
  const std::shared_ptr<Orders> orders = directory_.find(header.delivery().link());
  if (!orders) return receipt(Error(ErrorCode::kNotFound, "it has no such link"));
  orders->take_delivery(bytes, frame, peer().client(), receipt);
}

void LinkCall::answer_probe(const wire::FrameHeader& header) {
  if (!header.probe().measures()) return send(header.id(), result_for(std::nullopt));
  service_.perform({.kind = Operation::Kind::kMeasure, .caller = caller()},
                   [weak = weak_from_this(), id = header.id()](const Reply& reply) {
                     Frame frame = result_for(reply.error);
                     frame.header.mutable_result()->set_report(reply.body);
                     if (const auto self = weak.lock()) self->send(id, std::move(frame));
                   });
}

void LinkCall::OnWriteDone(bool ok) {
  take_from_grpc(this);
  const std::scoped_lock lock(mutex_);
  writing_since_.reset();
  outgoing_.pop_front();
  if (!ok) ending_ = grpc::Status::CANCELLED;
  advance();
}

void LinkCall::OnCancel() {
  take_from_grpc(this);
  const std::scoped_lock lock(mutex_);
  ending_ = grpc::Status::CANCELLED;
  advance();
}

void LinkCall::OnDone() {
  take_from_grpc(this);
  const auto self = shared_from_this();
  {
    const std::scoped_lock lock(mutex_);
    outgoing_.clear();
  }
  directory_.remove(secret_);
  orders_->close();
  tell_owner_it_is_done();
}

void LinkCall::begin_draining() {
  const std::scoped_lock lock(mutex_);
  draining_ = true;
  if (orders_) advance();
}

Clock::time_point LinkCall::reading_since() {
  const std::scoped_lock lock(mutex_);
  return finished_ ? kNever : reading_since_.value_or(kNever);
}

bool LinkCall::end_if_idle(const Error& why) {
  const std::scoped_lock lock(mutex_);
  if (reading_since() == kNever || unanswered_ > 0 || !outgoing_.empty()) return false;
  finish(status_for(why));
  return true;
}

// A front that is alive probes on the same connection.
void LinkCall::cancel_if_stalled_since(Clock::time_point time) {
  const std::scoped_lock lock(mutex_);
  if (finished_ || !orders_) return;
  const Clock::time_point now = Clock::now();
  const bool is_forsaken = orders_->counts().awaiting > 0 && now - peer().client()->stalled_for(now) < time;
  if (is_forsaken || writing_since_.value_or(kNever) < time) context().TryCancel();
}

}  // namespace sluice
