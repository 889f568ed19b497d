#include "server/grpc/call.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include "base/log.h"
#include "base/text.h"
#include "protocol/grpc_support.h"
#include "server/grpc/codec.h"

namespace sluice {
namespace {

constexpr std::size_t kMostUnansweredOnAStream = 1024;  // beyond that, flow control holds the client back

constexpr std::size_t kLongestId = 1024;

// Keeps a client, and counts it as served.
struct Held {
  explicit Held(std::shared_ptr<Client> held) : client(std::move(held)), served(*client) {}
  std::shared_ptr<Client> client;
  Client::Served served;
};

Clock::time_point deadline_of(const grpc::GenericCallbackServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left > std::chrono::years(10) ? kNever : Clock::now() + left;
}

}  // namespace

GrpcCall::GrpcCall(grpc::GenericCallbackServerContext& context, std::shared_ptr<GrpcPeer> peer,
                   Service& service, WorkQueue& replies, std::function<void(ServerCall&)> on_done)
    : ServerCall(context, std::move(peer), std::move(on_done)),
      service_(service),
      replies_(replies),
      method_(find_method(context.method())),
      checksum_(metadata(kWantedChecksumHeader)),
      deadline_(deadline_of(context)) {}

void GrpcCall::begin() {
  hand_to_grpc(this);
  const std::scoped_lock lock(mutex_);
  if (method_ == nullptr) {
    finish({grpc::UNIMPLEMENTED, "Sluice has no method " + valid_utf8(quote(context().method()))});
    return;
  }
  try {
    service_.authorize(method_->kind, caller());
    if (method_->kind == Operation::Kind::kInfer && service_.stopping()) throw shutting_down();
    advance();
  } catch (const Error& error) {
    finish(status_for(error));
  }
}

void GrpcCall::finish(const grpc::Status& status) {
  finished_ = true;
  Finish(status);
}

// Starts whatever can happen next. The caller holds mutex_.
void GrpcCall::advance() {
  if (finished_) return;
  const Slot* const next = !slots_.empty() && slots_.front()->ready ? slots_.front().get() : nullptr;
  if (writing_since_) {
    // A write is under way, and OnWriteDone will advance again.
  } else if (broken_) {
    finish(grpc::Status::CANCELLED);
  } else if (next != nullptr && next->error && !method_->streams) {
    finish(status_for(*next->error));
  } else if (next != nullptr) {
    writing_since_ = Clock::now();
    if (method_->streams) {
      StartWrite(&next->message);
    } else {
      finished_ = true;
      StartWriteAndFinish(&next->message, {}, grpc::Status::OK);
    }
  } else if (slots_.empty() && has_lost_a_step_) {
    finish(status_for(
        {ErrorCode::kInvalid, "the stream has ended, since a request that may be a sequence's was refused"}));
  } else if (slots_.empty() && reads_no_more_) {
    finish(method_->streams ? grpc::Status::OK
                            : status_for({ErrorCode::kInvalid, "the call has no request"}));
  } else if (slots_.empty() && draining_) {
    finish(status_for(shutting_down()));
  }
  if (finished_ || broken_ || draining_ || reading_since_ || reads_no_more_ ||
      slots_.size() >= kMostUnansweredOnAStream ||
      (!slots_.empty() && (service_.budget().holds_plenty(*peer().client()) || has_uncounted_reply_)))
    return;
  reading_since_ = Clock::now();
  StartRead(&incoming_);
}

void GrpcCall::OnReadDone(bool ok) {
  take_from_grpc(this);
  grpc::ByteBuffer request;
  const auto slot = std::make_shared<Slot>();
  {
    const std::scoped_lock lock(mutex_);
    request.Swap(&incoming_);
    reads_no_more_ = !ok || !method_->streams;
    ok = ok && !finished_;
    if (ok) slots_.push_back(slot);
  }
  peer().note_delivered(request.Length());
  try {
    const Client::Served served(*peer().client());
    if (ok && method_->kind == Operation::Kind::kInfer) infer(request, slot);
    if (ok && method_->kind != Operation::Kind::kInfer) perform(request, slot);
  } catch (const std::exception& error) {
    if (const std::scoped_lock lock(mutex_); has_sequences_ && !slot->inference)
      reads_no_more_ = has_lost_a_step_ = true;
    complete(*slot, [&]() -> grpc::ByteBuffer { throw as_error(error); });
  }
  const std::scoped_lock lock(mutex_);
  reading_since_.reset();
  advance();
}

void GrpcCall::perform(const grpc::ByteBuffer& request, const std::shared_ptr<Slot>& slot) {
  if (request.Length() > kLargestOperation)
    fail(ErrorCode::kTooLarge, "the request is over {}", format_bytes(kLargestOperation));
  grpc::Slice whole;
  if (request.Length() > 0 && !request.DumpToSingleSlice(&whole).ok()) fail("the request cannot be read");
  if (method_->answer != nullptr)
    return complete(*slot, [&] { return buffer_of({{method_->answer({whole.begin(), whole.end()})}}); });
  Operation operation{.kind = method_->kind, .checksum = checksum_, .caller = caller()};
  method_->read({whole.begin(), whole.end()}, operation);
  service_.perform(operation, [self = shared_from_this(), slot,
                               served = std::make_shared<Held>(peer().client())](const Reply& reply) {
    self->complete(*slot, [&] {
      // As in Triton, ModelReady answers no instead of failing.
      const bool says_no = reply.error && self->method_->kind == Operation::Kind::kModelReady;
      if (reply.error && !says_no) throw Error(*reply.error);
      return buffer_of({{self->method_->write(says_no ? Reply{.denies = true} : reply)}});
    });
  });
}

void GrpcCall::infer(grpc::ByteBuffer& request, const std::shared_ptr<Slot>& slot) {
  ByteBudget::Lease swelling(service_.budget(),
                             peer().client());  // for a message that takes far more memory than bytes
  wire::InferRequest message;
  if (request.Length() > 0) {
    grpc::ProtoBufferReader scanner(&request);
    if (const std::size_t bytes = memory_to_parse(scanner);
        bytes > (2 * request.Length()) + kLargestOperation)
      swelling.resize(bytes);
    grpc::ProtoBufferReader reader(&request);
    message = parse_without_raw_contents(reader);
  }
  if (message.id().size() > kLongestId) fail("the request's id is over the limit of {} bytes", kLongestId);
  slot->id = message.id();
  if (method_->streams) service_.authorize(method_->kind, caller());  // a reload may revoke its token
  const auto inference = std::make_shared<Inference>(service_, peer().client(), message.model_name(),
                                                     message.model_version(), checksum_);
  inference->follow_sequence(caller(), [&] { return sequence_of(message); });
  if (method_->streams) inference->set_streamed(caller(), sequence_of(message));
  {
    const std::scoped_lock lock(mutex_);
    slot->inference = inference;
    has_sequences_ |= method_->streams && inference->model().batching.sequences;
    if (broken_) inference->cancel();
  }
  inference->require_room();
  inference->lease().resize((2 * request.Length()) + memory_of_strings(message, request.Length()));
  InferRequest decoded = [&] {
    grpc::ProtoBufferReader reader(&request);
    return decode_message(message, reader, inference->model().signature, inference->input_pool());
  }();
  request.Clear();
  inference->prepare(std::move(decoded), caller(), deadline_);
  if (inference->start()) return reply(*slot);
  inference->when_answered(
      [self = shared_from_this(), slot] { self->replies_.post([self, slot] { self->reply(*slot); }); });
}

void GrpcCall::reply(Slot& slot) {
  complete(slot, [&] {
    Inference& answered = *slot.inference;
    return buffer_of(encode_message(answered.model().name, answered.model().version.number, slot.id,
                                    answered.outputs(), method_->streams));
  });
}

template <typename Encode>
void GrpcCall::complete(Slot& slot, const Encode& encode) {
  try {
    slot.message = encode();
  } catch (const std::exception& error) {
    log::failed_request(error);
    slot.error = as_error(error);
    if (method_->streams) slot.message = buffer_of({{encode_stream_error(slot.id, error.what())}});
  }
  if (slot.inference) slot.inference->settle(slot.error ? std::optional(slot.error->code()) : std::nullopt);
  const std::scoped_lock lock(mutex_);
  if (slot.error) slot.inference.reset();
  try {
    if (method_->streams && !slot.inference)
      slot.lease.emplace(service_.budget(), peer().client())
          .resize_for_reply(sizeof slot + slot.message.Length());
  } catch (const Error&) {
    has_uncounted_reply_ = true;
  }
  slot.ready = true;
  advance();
}

void GrpcCall::OnWriteDone(bool ok) {
  take_from_grpc(this);
  const std::scoped_lock lock(mutex_);
  writing_since_.reset();
  slots_.pop_front();
  if (slots_.empty()) has_uncounted_reply_ = false;
  if (!ok) OnCancel();
  advance();
}

void GrpcCall::OnCancel() {
  take_from_grpc(this);
  const std::scoped_lock lock(mutex_);
  broken_ = true;
  for (const auto& slot : slots_) {
    if (slot->inference && !slot->ready) slot->inference->cancel();
  }
  advance();
}

void GrpcCall::OnDone() {
  take_from_grpc(this);
  const auto self = shared_from_this();
  {
    const std::scoped_lock lock(mutex_);
    done_ = true;
    slots_.clear();
  }
  tell_owner_it_is_done();
}

void GrpcCall::begin_draining() {
  const std::scoped_lock lock(mutex_);
  if (method_ == nullptr || !method_->streams) return;
  draining_ = true;
  advance();
}

Clock::time_point GrpcCall::reading_since() {
  const std::scoped_lock lock(mutex_);
  return finished_ || reads_no_more_ ? kNever : reading_since_.value_or(kNever);
}

bool GrpcCall::end_if_idle(const Error& why) {
  const std::scoped_lock lock(mutex_);
  if (reading_since() == kNever || !slots_.empty()) return false;
  finish(status_for(why));
  return true;
}

void GrpcCall::cancel_if_stalled_since(Clock::time_point time) {
  const std::scoped_lock lock(mutex_);
  if (done_ || method_ == nullptr) return;
  const bool awaits_request = !method_->streams && !reads_no_more_ && reading_since_.value_or(kNever) < time;
  if (awaits_request || writing_since_.value_or(kNever) < time) context().TryCancel();
}

}  // namespace sluice
