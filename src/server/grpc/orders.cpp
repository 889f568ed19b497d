#include "server/grpc/orders.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "server/grpc/server_call.h"
#include "sites/remote/neighbours.h"

namespace sluice {
namespace {

constexpr std::size_t kMostRunsOnALink = 4096;
constexpr std::uint64_t kLongestTimeout = std::uint64_t{1} << 50U;  // in microseconds

Error no_such_run() {
  return {ErrorCode::kNotFound, "no such run awaits its inputs"};
}

}  // namespace

struct Orders::Run {
  std::uint64_t id = 0;
  wire::Order order;
  Clock::time_point deadline = kNever;
  std::shared_ptr<Inference> inference;
  std::size_t header_bytes = 0;

  Mutex mutex;  // for these, until it has begun or ended
  InferRequest request;
  std::set<std::size_t> awaited;
  bool has_order = false;  // the inputs that came with the order have been read
  bool takes_inputs = true;
  bool has_begun = false;  // the lock of its Orders guards this

  std::vector<ReplyOutput> outputs;
  Clock::duration latency{};
  std::deque<std::atomic<bool>> delivered;  // by route
  std::atomic<std::size_t> routes_left = 0;

  Tensor output(std::string_view name) const {
    const auto found = std::ranges::find(outputs, name, &ReplyOutput::name);
    return found != outputs.end() ? found->tensor : Tensor();
  }
};

Frame result_for(const std::optional<Error>& error) {
  Frame frame;
  wire::Result& result = *frame.header.mutable_result();
  if (!error) return frame;
  const grpc::Status status = status_for(*error);
  result.set_status(status.error_code());
  result.set_message(status.error_message());
  return frame;
}

Orders::Orders(Service& service, std::shared_ptr<Client> client, const Caller& caller, Send send)
    : service_(service),
      client_(std::move(client)),
      authorization_(caller.authorization),
      caller_{client_.get(), caller.is_forwarded, authorization_},
      send_(std::move(send)) {}

Orders::Counts Orders::counts() const {
  const Lock lock(mutex_);
  return {runs_.size() - begun_, begun_};
}

void Orders::open(Run& run, const FrameReader& frame) {
  const wire::Order& order = run.order = frame.header().order();
  run.header_bytes = frame.header().SpaceUsedLong();
  run.inference = std::make_shared<Inference>(service_, client_, order.model(), "", order.checksum());
  InferRequest& request = run.request;
  if (order.has_step()) {
    const wire::Step& step = order.step();
    request.sequence = {
        .id = step.sequence(), .starts = step.number() == 0, .ends = step.ends(), .step = step.number()};
  }
  run.inference->follow_sequence(caller_, [&] { return request.sequence; });
  const Deployment& model = run.inference->model();
  if (!order.checksum().empty() && order.checksum() != model.stage_checksum)
    fail(ErrorCode::kNotFound, "it now serves the stage from other files than the front has");
  if (order.has_timeout_microseconds())
    run.deadline =
        Clock::now() + std::chrono::microseconds(std::min(order.timeout_microseconds(), kLongestTimeout));

  request.inputs.resize(model.signature.inputs.size());
  for (const auto& name : order.awaited()) run.awaited.insert(find_input(model.signature, name));
  std::set<std::string> wanted(order.outputs().begin(), order.outputs().end());
  for (const wire::Route& route : order.routes()) {
    for (const auto& [input, output] : route.inputs()) wanted.insert(output);
    if (model.neighbours) model.neighbours->prepare_for(route.to().host());
  }
  for (const std::string& name : wanted) add_requested_output(request, model.signature, name, {});
}

void Orders::take_order(FrameReader& frame, const std::optional<Error>& refusal) {
  const auto run = std::make_shared<Run>();
  run->id = frame.header().id();
  std::optional<Error> error = refusal;
  try {
    if (!error) open(*run, frame);
  } catch (const std::exception& exception) {
    error = as_error(exception);
  }
  std::multimap<std::uint64_t, EarlyDelivery> early;
  {
    const Lock lock(mutex_);
    if (run->id <= last_order_) error = Error(ErrorCode::kInvalid, "the ids of a link's orders must rise");
    if (runs_.size() == kMostRunsOnALink || is_closed_)
      error = Error(ErrorCode::kOverloaded, "the link has too many runs; retry later");
    if (!error) runs_[run->id] = run;
    last_order_ = std::max(last_order_, run->id);
    while (!early_.empty() && early_.begin()->first <= last_order_)
      early.insert(early_.extract(early_.begin()));
  }
  error ? end(*run, {}, error) : add_inputs(run, frame, true);

  for (auto& [id, delivery] : early) {
    grpc::ProtoBufferReader bytes(&delivery.bytes);
    FrameReader again(bytes, delivery.bytes.Length());
    deliver(id, again, delivery.receipt);
  }
}

void Orders::take_delivery(const grpc::ByteBuffer& bytes, FrameReader& frame,
                           const std::shared_ptr<Client>& sender, const Receipt& receipt) {
  const std::uint64_t id = frame.header().delivery().run();
  try {
    const Lock lock(mutex_);
    if (id > last_order_ && !is_closed_) {
      if (early_.size() == kMostRunsOnALink) throw no_such_run();
      auto lease = std::make_unique<ByteBudget::Lease>(service_.budget(), sender);
      lease->resize(bytes.Length());
      early_.emplace(id, EarlyDelivery{bytes, std::move(lease), receipt});
      return;
    }
  } catch (const Error& error) {
    return receipt(error);
  }
  deliver(id, frame, receipt);
}

void Orders::deliver(std::uint64_t id, FrameReader& frame, const Receipt& receipt) {
  std::shared_ptr<Run> run;
  {
    const Lock lock(mutex_);
    if (const auto found = runs_.find(id); found != runs_.end()) run = found->second;
  }
  if (!run) return receipt(no_such_run());
  add_inputs(run, frame, false);
  receipt(std::nullopt);
}

// An input may come twice, if its sender did not learn that it had arrived.
void Orders::add_inputs(const std::shared_ptr<Run>& run, FrameReader& frame, bool from_order) {
  std::optional<Error> error;
  {
    const Lock lock(run->mutex);
    if (!run->takes_inputs) return;
    try {
      Inference& inference = *run->inference;
      const Signature& signature = inference.model().signature;
      if (frame.memory() > 2 * service_.limits().max_body)
        fail(ErrorCode::kTooLarge, "its tensors are larger than max_body");
      inference.lease().grow(frame.memory() + (from_order ? run->header_bytes : 0));
      for (const wire::LinkTensor& described : frame.header().tensors()) {
        const std::size_t index = find_input(signature, described.name());
        const TensorSpec& spec = signature.inputs[index];
        if ((!from_order && run->awaited.erase(index) == 0) || described.datatype().empty()) {
          frame.skip(described);
          continue;
        }
        check_declared_input(spec, described.datatype(), shape_of(described));
        run->request.inputs[index] =
            about_input(spec, [&] { return frame.read(described, inference.input_pool()); });
      }
      run->has_order |= from_order;
      if (!run->awaited.empty() || !run->has_order) return;
    } catch (const std::exception& exception) {
      error = as_error(exception);
    }
    run->takes_inputs = false;
  }
  error ? end(*run, {}, error) : begin(run);
}

void Orders::begin(const std::shared_ptr<Run>& run) {
  {
    const Lock lock(mutex_);
    run->has_begun = true;
    ++begun_;
  }
  Inference& inference = *run->inference;
  try {
    InferRequest& request = run->request;
    check_inputs_given(request, inference.model().signature,
                       [&](std::size_t input) { return request.inputs[input].present(); });
    inference.restart_clock();
    inference.prepare(std::move(request), caller_, run->deadline);
  } catch (const std::exception& error) {
    return end(*run, {}, as_error(error));
  }
  if (inference.start()) return pass_on(run);
  // Frames are sent from where their tensors lie, which takes less time than waking another thread.
  inference.when_answered([self = shared_from_this(), run] { self->pass_on(run); });
}

void Orders::pass_on(const std::shared_ptr<Run>& run) {
  try {
    run->outputs = run->inference->outputs();
    run->latency = run->inference->age();
    const auto& neighbours = run->inference->model().neighbours;
    run->delivered.resize(run->order.routes_size());
    if (!neighbours || run->delivered.empty()) return answer(*run);

    std::vector<Frame> deliveries;
    for (const wire::Route& route : run->order.routes()) {
      Frame& frame = deliveries.emplace_back();
      *frame.header.mutable_delivery() = route.to();
      for (const auto& [input, output] : route.inputs()) frame.add(input, run->output(output));
    }
    run->routes_left = deliveries.size();
    for (std::size_t route = 0; route < deliveries.size(); ++route) {
      neighbours->deliver(std::move(deliveries[route]), [self = shared_from_this(), run, route](bool taken) {
        run->delivered[route] = taken;
        if (--run->routes_left == 0) self->answer(*run);
      });
    }
  } catch (const std::exception& error) {
    end(*run, {}, as_error(error));
  }
}

void Orders::answer(Run& run) {
  Frame frame;
  try {
    wire::Result& result = *frame.header.mutable_result();
    result.set_latency_ns(run.latency / std::chrono::nanoseconds(1));
    result.set_compute_ns(run.inference->computed() / std::chrono::nanoseconds(1));
    std::set<std::string> returned(run.order.outputs().begin(), run.order.outputs().end());
    for (int route = 0; route < run.order.routes_size(); ++route) {
      if (run.delivered[route]) {
        result.add_delivered(route);
        continue;
      }
      for (const auto& [input, output] : run.order.routes(route).inputs()) returned.insert(output);
    }
    for (const std::string& name : returned) frame.add(name, run.output(name));
  } catch (const std::exception& error) {
    return end(run, {}, as_error(error));
  }
  end(run, std::move(frame), std::nullopt);
}

void Orders::end(Run& run, Frame result, const std::optional<Error>& error) {
  if (error) log::failed_request(*error);
  if (run.inference) run.inference->settle(error ? std::optional(error->code()) : std::nullopt);
  {
    const Lock lock(mutex_);
    if (const auto found = runs_.find(run.id); found != runs_.end() && found->second.get() == &run)
      runs_.erase(found);
    if (run.has_begun) --begun_;
  }
  send_(run.id, error ? result_for(error) : std::move(result), run.inference);
}

void Orders::cancel(std::uint64_t id) {
  std::shared_ptr<Run> run;
  {
    const Lock lock(mutex_);
    if (const auto found = runs_.find(id); found != runs_.end()) run = found->second;
  }
  if (!run) return;
  const bool was_waiting = [&] {
    const Lock lock(run->mutex);
    return std::exchange(run->takes_inputs, false);
  }();
  was_waiting ? end(*run, {}, Error(ErrorCode::kCancelled, "the front gave it up"))
              : run->inference->cancel();
}

void Orders::close() {
  std::vector<std::uint64_t> ids;
  std::multimap<std::uint64_t, EarlyDelivery> early;
  {
    const Lock lock(mutex_);
    is_closed_ = true;
    early.swap(early_);
    for (const auto& [id, run] : runs_) ids.push_back(id);
  }
  for (const std::uint64_t id : ids) cancel(id);
  for (const auto& [id, delivery] : early) delivery.receipt(no_such_run());
}

}  // namespace sluice
