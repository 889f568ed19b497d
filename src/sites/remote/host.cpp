// A Host's runs. host_watch.cpp has its probes.
#include "sites/remote/host.h"

#include <algorithm>
#include <ranges>

#include "protocol/grpc_support.h"
#include "sites/remote/infer_messages.h"

namespace sluice::remote {
namespace {

// Whether the error is the host's fault, and not the request's.
bool is_outage(ErrorCode code) {
  return code == ErrorCode::kUnavailable || code == ErrorCode::kNotFound ||
         code == ErrorCode::kUnauthenticated || code == ErrorCode::kCancelled;
}

// Not kCancelled, which would send the run to another host.
Error withdrawn() {
  return {ErrorCode::kDeadline, nobody_waits().what()};
}

}  // namespace

std::shared_ptr<Host::Flight> Host::order(const Order& order, const RunContext& context) {
  auto flight = std::make_shared<Flight>();
  flight->on_stop_.emplace(context.stop, [this, &own = *flight] { withdraw(own); });
  flight->withheld_ = order.withheld;
  flight->outputs_.resize(contract_.outputs.size());
  try {
    send(flight, order, context);
  } catch (const std::exception& error) {
    flight->on_stop_.reset();
    flight->outcome_ = failed(as_error(error), flight->sent_);
    // A link refuses frames a moment before it says that it has closed, and the caller may ask again at once.
    const Lock lock(mutex_);
    if (link_ && !link_->is_open()) lose(error.what());
  }
  return flight;
}

void Host::send(const std::shared_ptr<Flight>& flight, const Order& order, const RunContext& context) {
  const Lock lock(mutex_);
  if (!connection_) fail(ErrorCode::kUnavailable, "{}", outage_);
  flight->connection_ = connection_;
  flight->link_ = link_;
  flight->under_way_ = flights_.size() + 1;
  if (link_) {
    flight->address.set_run(link_->ask(
        encode_order(contract_, order, context),
        [this, flight](const grpc::Status& status, FrameReader* reply) { land(flight, status, reply); }));
    flight->address.set_host(link_->welcome().host());
    flight->address.set_link(link_->welcome().link());
  } else {
    if (!order.awaited.empty()) fail(ErrorCode::kUnavailable, "another server has taken its place");
    const grpc::ByteBuffer request = buffer_of(encode_request(contract_, order.inputs, context));
    flight->exchange_ = std::make_unique<Connection::Exchange>();
    connection_->start(
        *flight->exchange_, "ModelInfer", request, context.deadline, completions_.queue(),
        completions_.tag([this, flight](bool) { land(flight, flight->exchange_->status, nullptr); }));
  }
  if (flights_.empty()) stirred_.notify_one();
  flights_.insert(flight);
  load_.store(flights_.size());
  if (context.stop.stop_requested()) give_up(*flight, withdrawn());
}

void Host::join(const std::shared_ptr<Flight>& flight, Call& call, const std::set<std::size_t>& rest) {
  {
    const Lock lock(mutex_);
    flight->call_ = &call;
    if (!flight->outcome_) {
      flight->sent_ = Clock::now();
      if (rest.empty()) return;
      try {
        Frame frame;
        *frame.header.mutable_delivery() = flight->address;
        for (const std::size_t input : rest) frame.add(contract_.inputs[input].name, call.inputs[input]);
        flight->link_->tell(std::move(frame));
      } catch (const std::exception& error) {
        give_up(*flight, as_error(error));
      }
      return;
    }
  }
  finish(*flight);
}

void Host::withdraw(Flight& flight) {
  const Lock lock(mutex_);
  if (std::ranges::count(flights_, &flight, [](const auto& each) { return each.get(); }) > 0)
    give_up(flight, withdrawn());
}

// The caller holds the host's lock, which guards every flight that has no outcome.
void Host::give_up(Flight& flight, const Error& reason) {
  if (flight.given_up_) return;
  flight.given_up_ = reason;
  if (flight.link_) return flight.link_->cancel(flight.address.run());
  flight.exchange_->context.TryCancel();
}

void Host::land(const std::shared_ptr<Flight>& flight, const grpc::Status& status, FrameReader* reply) {
  flight->on_stop_.reset();
  Outcome outcome = outcome_of(*flight, status, reply);
  {
    const Lock lock(mutex_);
    flights_.erase(flight);
    load_.store(flights_.size());
    if (watcher_.is_stopping()) stirred_.notify_all();
    if (!outcome.error) {
      last_reply_ = Clock::now();
      expect(std::max(last_reply_ - flight->sent_, outcome.ended - outcome.began) / flight->under_way_);
    }
    flight->outcome_ = std::move(outcome);
    if (flight->call_ == nullptr) return;
  }
  finish(*flight);
}

void Host::finish(Flight& flight) {
  std::ranges::move(flight.outputs_ | std::views::take(flight.call_->outputs.size()),
                    flight.call_->outputs.begin());
  flight.call_->finish(flight.outcome_.value_or(Outcome()));
}

// A client must not take the host's refusal of our token for one of its own.
AsyncExecutor::Outcome Host::failed(const Error& error, Clock::time_point sent) const {
  const ErrorCode code = is_outage(error.code()) ? ErrorCode::kUnavailable : error.code();
  return {.error = Error(code, name_ + ": " + error.what()),
          .try_elsewhere = code == ErrorCode::kUnavailable || code == ErrorCode::kOverloaded,
          .began = sent,
          .ended = Clock::now()};
}

AsyncExecutor::Outcome Host::outcome_of(Flight& flight, const grpc::Status& status, FrameReader* reply) {
  Clock::time_point sent;
  {
    const Lock lock(mutex_);
    sent = flight.sent_;
    if (!status.ok() && flight.given_up_) return failed(*flight.given_up_, sent);
    // Triton says so of a full queue too. If the host is lost, a probe will tell.
    if (status.error_code() == grpc::UNAVAILABLE && flight.connection_->is_up()) {
      is_suspect_ = true;
      stirred_.notify_one();
      return failed(error_of(status), sent);
    }
  }
  try {
    if (!status.ok()) throw flight.connection_->explain(status);
    const Clock::time_point now = Clock::now();
    const Clock::duration probe = quickest_probe_.load();
    if (reply == nullptr) {  // of another server only a probe's round trip counts as transfer
      decode_reply(flight.exchange_->reply, contract_, flight.outputs_);
      const Clock::duration transfer = std::min(probe, now - sent);
      return {.began = sent + (transfer / 2), .ended = now - (transfer / 2), .transfer = transfer};
    }
    decode_result(*reply, contract_, flight.withheld_, flight.outputs_);
    const wire::Result& result = reply->header().result();
    flight.delivered.assign(result.delivered().begin(), result.delivered().end());
    // A run whose inputs came from another host may have begun before it was joined.
    const auto reported = [](std::uint64_t time) {
      return Clock::duration(std::chrono::nanoseconds(std::min(time, std::uint64_t{1} << 50U)));
    };
    const Clock::duration unaccounted = now - sent - reported(result.latency_ns());
    const Clock::duration transfer = unaccounted > Clock::duration() ? unaccounted : probe / 2;
    const Clock::time_point ended = now - (transfer / 2);
    return {.began = ended - reported(result.compute_ns()), .ended = ended, .transfer = transfer};
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    const Lock lock(mutex_);
    if (is_outage(error.code()) && flight.connection_ == connection_) lose(error.what());
    return failed(error, sent);
  }
}

}  // namespace sluice::remote
