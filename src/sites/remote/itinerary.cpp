#include "sites/remote/itinerary.h"

#include <algorithm>
#include <ranges>

namespace sluice::remote {
namespace {

std::vector<Balancer*> balancers_of(const Flow::Stage& stage) {
  std::vector<Balancer*> balancers;
  for (const Flow::Replica& replica : stage.replicas) {
    if (!replica.device.is_remote()) return {};
    balancers.push_back(&dynamic_cast<Balancer&>(*replica.executor));
  }
  return balancers;
}

std::vector<LinkedStage> linked_stages_of(const Flow& flow) {
  std::vector<LinkedStage> stages;
  std::map<std::size_t, std::pair<std::size_t, std::size_t>> sources;  // stage and output, by value
  for (const Flow::Stage& given : flow.stages) {
    const std::size_t index = stages.size();
    LinkedStage& stage = stages.emplace_back(balancers_of(given));
    for (std::size_t input = 0; input < given.inputs.size(); ++input) {
      if (given.inputs[input] < flow.input_count) {
        stage.request_inputs[input] = given.inputs[input];
        continue;
      }
      const auto [from, output] = sources.at(given.inputs[input]);
      LinkedStage& producer = stages[from];
      if (stage.replicas.empty() || producer.replicas.empty()) {
        producer.read_here.insert(output);
        continue;
      }
      if (producer.edges.empty() || producer.edges.back().reader != index) producer.edges.push_back({index});
      producer.edges.back().outputs[input] = output;
    }
    for (std::size_t output = 0; output < given.outputs.size(); ++output)
      sources[given.outputs[output]] = {index, output};
  }
  for (const std::size_t value : flow.outputs) {
    if (const auto source = sources.find(value); source != sources.end())
      stages[source->second.first].read_here.insert(source->second.second);
  }
  return stages;
}

}  // namespace

void link_hosts(Flow& flow) {
  std::vector<LinkedStage> stages = linked_stages_of(flow);
  if (std::ranges::all_of(stages, [](const LinkedStage& stage) { return stage.edges.empty(); })) return;
  flow.make_itinerary = [stages = std::move(stages)](const Itinerary::Start& start) {
    return std::make_unique<LinkedCall>(stages, start);
  };
}

LinkedCall::LinkedCall(const std::vector<LinkedStage>& stages, const Start& start)
    : stages_(stages), start_(start), legs_(stages.size()) {
  for (std::size_t stage = 0; stage < legs_.size(); ++stage) {
    legs_[stage].owner = this;
    legs_[stage].stage = stage;
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): an open link always has an owner, so shared_from_this succeeds
LinkedCall::~LinkedCall() {
  for (const Leg& leg : legs_) {
    if (leg.flight && leg.call == nullptr) leg.host->withdraw(*leg.flight);
  }
}

std::optional<std::size_t> LinkedCall::replica_in(std::size_t stage) const {
  const Lock lock(mutex_);
  return legs_[stage].flight ? std::optional(legs_[stage].replica) : std::nullopt;
}

bool LinkedCall::should_start_over() const {
  const Lock lock(mutex_);
  return has_another_way_ && !has_changed_state_ && !start_.context->lane;
}

bool LinkedCall::start(Balancer& balancer, AsyncExecutor::Call& call) {
  const auto has_it = [&](const LinkedStage& each) {
    return std::ranges::count(each.replicas, &balancer) > 0;
  };
  const auto stage = std::ranges::find_if(stages_, has_it);
  if (stage == stages_.end()) return false;

  const std::size_t replica = std::ranges::find(stage->replicas, &balancer) - stage->replicas.begin();
  Leg* const leg = take_turn(stage - stages_.begin(), replica, call);
  if (leg == nullptr) return false;
  // Copies, since finishing the leg may end this object.
  std::shared_ptr(leg->host)->join(std::shared_ptr(leg->flight), *leg, std::set(leg->awaited));
  return true;
}

// Every stage that this one reads has ended, so nothing else touches the leg from now on.
LinkedCall::Leg* LinkedCall::take_turn(std::size_t stage, std::size_t replica, AsyncExecutor::Call& call) {
  const Lock lock(mutex_);
  Leg& leg = legs_[stage];
  const bool is_retried = std::exchange(leg.call, &call) != nullptr;
  if (!leg.flight) {
    if (is_retried || stages_[stage].edges.empty() || !find_host(leg, replica)) return nullptr;
    order_readers(stage);
    bool has_a_reader = false;
    for (const LinkedStage::Edge& edge : stages_[stage].edges)
      has_a_reader |= legs_[edge.reader].flight != nullptr;
    if (!has_a_reader) return nullptr;
    order(leg, {.inputs = call.inputs});
  }
  leg.inputs = call.inputs;
  leg.outputs = call.outputs;
  return &leg;
}

bool LinkedCall::find_host(Leg& leg, std::size_t replica) const {
  leg.replica = replica;
  leg.host = stages_[leg.stage].replicas[replica]->choose(*start_.context);
  return leg.host && leg.host->has_link();
}

std::size_t LinkedCall::best_replica(std::size_t stage) const {
  if (stage < start_.holders.size() && start_.holders[stage]) return start_.holders[stage].value_or(0);
  const std::vector<Balancer*>& replicas = stages_[stage].replicas;
  return std::ranges::min_element(replicas, {}, &Balancer::expected_wait) - replicas.begin();
}

// The last stages first, so that each order can say where its outputs go.
void LinkedCall::order_readers(std::size_t stage) {
  for (const LinkedStage::Edge& edge : stages_[stage].edges) {
    Leg& leg = legs_[edge.reader];
    if (leg.flight || !find_host(leg, best_replica(edge.reader))) continue;
    order_readers(edge.reader);
    const LinkedStage& reader = stages_[edge.reader];
    std::vector<Tensor> inputs(reader.replicas.front()->contract().inputs.size());
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      if (const auto given = reader.request_inputs.find(input); given != reader.request_inputs.end()) {
        inputs[input] = start_.inputs[given->second];
      } else {
        leg.awaited.insert(input);
      }
    }
    order(leg, {.inputs = inputs, .awaited = leg.awaited});
  }
}

void LinkedCall::order(Leg& leg, Host::Order order) {
  const LinkedStage& stage = stages_[leg.stage];
  const Contract& contract = stage.replicas.front()->contract();
  std::set<std::size_t> returned = stage.read_here;
  for (const LinkedStage::Edge& edge : stage.edges) {
    const Leg& reader = legs_[edge.reader];
    if (!reader.flight || reader.flight->address.run() == 0) {
      for (const auto& [input, output] : edge.outputs) returned.insert(output);
      continue;
    }
    leg.routed.push_back(&edge);
    wire::Route& route = order.routes.emplace_back();
    *route.mutable_to() = reader.flight->address;
    const Contract& far = stages_[edge.reader].replicas.front()->contract();
    for (const auto& [input, output] : edge.outputs) {
      (*route.mutable_inputs())[far.inputs[input].name] =
          contract.outputs[output].value_or(TensorSpec()).name;
      order.withheld.insert(output);
    }
  }
  for (const std::size_t output : returned) order.withheld.erase(output);
  leg.flight = leg.host->order(order, *start_.context);
}

// This process has neither the leg's inputs, nor a way to take back what it may have delivered. So the leg is
// never tried elsewhere, and the whole call starts over.
void LinkedCall::finish(Leg& leg, AsyncExecutor::Outcome outcome) {
  const std::vector<Balancer*>& replicas = stages_[leg.stage].replicas;
  const bool has_state = !replicas.front()->contract().state.empty() && !start_.context->sequences.empty();
  if (!outcome.error) replicas[leg.replica]->settle(*start_.context);
  std::size_t places = 0;
  for (const Balancer* replica : replicas) places += replica->available_addresses();
  {
    const Lock lock(mutex_);
    has_changed_state_ |= has_state && (!outcome.error || start_.context->sequences.front().number > 0);
    has_another_way_ |=
        std::exchange(outcome.try_elsewhere, false) && places > (leg.host->available() ? 1U : 0U);
    for (const std::uint32_t route : leg.flight->delivered) {
      if (route >= leg.routed.size()) continue;
      for (const auto& [input, output] : leg.routed[route]->outputs)
        legs_[leg.routed[route]->reader].awaited.erase(input);
    }
  }
  leg.call->finish(std::move(outcome));
}

}  // namespace sluice::remote
