#include "server/inference.h"

#include "base/text.h"
#include "server/classification.h"

namespace sluice {
namespace {

constexpr std::uint64_t kLongestTimeoutMicroseconds = std::uint64_t{1} << 50U;  // decades, yet no overflow

std::size_t memory_of(const TensorList& tensors) {
  std::size_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (is_numeric(tensor.type())) bytes += tensor.bytes().size();
    if (tensor.type() != DataType::kBytes) continue;
    for (const std::string& text : tensor.elements<std::string>()) bytes += sizeof(std::string) + text.size();
  }
  return bytes;
}

Classifier classifier_for(const Deployment& model, const std::string& output, const Tensor& scores,
                          std::size_t count) {
  Classifier classifier{count, model.classes.batch_axis};
  if (!classifier.batch_axis && model.max_batch() > 0) classifier.batch_axis = scores.shape().size() > 1;
  if (const auto labels = model.classes.labels.find(output); labels != model.classes.labels.end())
    classifier.labels = labels->second;
  return classifier;
}

}  // namespace

Inference::Inference(Service& service, std::shared_ptr<Client> client, std::string_view model,
                     std::string_view version, std::string_view checksum)
    : service_(service),
      entry_(service.models().find(model, version, checksum)),
      names_a_version_(!version.empty()),
      lease_(service.budget(), std::move(client), entry_.share.get()) {
  sender = &lease_.client();
  if (!entry_.model) settle(ErrorCode::kUnavailable);
  if (!entry_.loaded().language) return;
  settle(ErrorCode::kInvalid);
  fail("model {} is a language model; ask it at /v1/completions or /v1/chat/completions", quote(model));
}

Inference::~Inference() {
  settle(ErrorCode::kCancelled);
}

void Inference::require_room() const {
  if (const auto refusal = model().batcher->refusal(sender)) throw Error(*refusal);
}

SharedMemory::Region Inference::region_for(const SharedRange& range, const Caller& caller) const {
  service_.access()->require(Privilege::kSharedMemory, caller);
  SharedMemory::Region region = service_.shared_memory().find(range.region.value_or(""));
  service_.access()->require_shared_memory(region->owner, caller);
  region->require_range(range.offset, range.size.value_or(0));
  return region;
}

void Inference::follow_sequence(const Caller& caller, const std::function<SequenceTag()>& read_tag) {
  const Deployments replaced = service_.models().replaced(entry_, !names_a_version_);
  if (replaced.empty()) return;
  SequenceTag tag = read_tag();
  tag.owner = service_.access()->owner_of(caller);
  entry_.model = route(tag, entry_.model, replaced);
}

void Inference::set_streamed(const Caller& caller, SequenceTag tag) {
  if (!model().batching.sequences) return;
  sequence = std::move(tag);
  sequence.owner = service_.access()->owner_of(caller);
  sequence.is_streamed = true;
}

void Inference::prepare(InferRequest request, const Caller& caller, Clock::time_point limit) {
  const Signature& signature = model().signature;
  request_ = std::move(request);
  inputs = std::move(request_.inputs);
  if (model().batching.sequences) {
    request_.sequence.is_streamed = sequence.is_streamed;
    sequence = std::move(request_.sequence);
    sequence.owner = service_.access()->owner_of(caller);
    route(sequence, entry_.model, {});
  } else if (!request_.sequence.runs) {
    check_all_given(signature, inputs);
  }
  for (const auto& shared : request_.shared_inputs) {
    const BinaryInput& input = shared.first;
    const TensorSpec& spec = signature.inputs[input.index];
    const auto region =
        with_context("input " + quote(spec.name), [&] { return region_for(shared.second, caller); });
    lease_.resize(memory_of(inputs) + memory_to_adopt(input, spec));
    std::shared_ptr<void> buffer = input_pool().acquire(input.size);
    region->read(shared.second.offset, {static_cast<std::byte*>(buffer.get()), input.size});
    inputs[input.index] = adopt_binary_input(input, spec, std::move(buffer));
  }
  for (const RequestedOutput& output : request_.outputs) {
    if (!output.shared.region) continue;
    output_regions_[output.index] = with_context("output " + quote(signature.outputs[output.index].name),
                                                 [&] { return region_for(output.shared, caller); });
  }
  lease_.resize(memory_of(inputs) + request_.id.size());

  model().limits.check(signature, inputs);
  keeps_inputs = true;  // to explain a failure
  deadline = limit;
  if (const auto& timeout = model().timeout) deadline = std::min(deadline, began_ + *timeout);
  if (const std::uint64_t asked = std::min(request_.timeout_microseconds, kLongestTimeoutMicroseconds)) {
    deadline = std::min(deadline, began_ + std::chrono::microseconds(asked));
  }
}

bool Inference::start() {
  served_.emplace(lease_.client());
  lease_.set_served(true);
  model().batcher->submit(shared_from_this());
  return one_is_set_.load();
}

void Inference::when_answered(std::function<void()> answered) {
  answered_ = std::move(answered);
  notify_if_both_are_set();
}

void Inference::notify_if_both_are_set() {
  if (one_is_set_.exchange(true)) std::exchange(answered_, nullptr)();
}

void Inference::answer(Answer answer, BatchRows batch) {
  answer_ = std::move(answer);
  was_applied_ = !answer_.error && !sequence.id.empty();
  record_ = {.latency = Clock::now() - began_,
             .computed = answer_.busy,
             .rows = model().max_batch() > 0 ? std::max<std::size_t>(1, rows_of(inputs)) : 1,
             .batch_rows = batch};
  if (!answer_.error) inputs.clear();
  try {
    if (!answer_.error) lease_.resize_for_reply(memory_of(answer_.outputs) + request_.id.size());
  } catch (const Error& error) {
    answer_ = {.error = error};
  }
  lease_.set_served(false);
  served_.reset();
  notify_if_both_are_set();
}

std::vector<ReplyOutput> Inference::outputs() {
  const Signature& signature = model().signature;
  if (const auto& error = answer_.error) {
    const bool from_a_stage = error->code() == ErrorCode::kInvalid || error->code() == ErrorCode::kInternal;
    if (const auto conflict = from_a_stage ? find_size_conflict(signature, inputs) : std::nullopt) {
      fail("{}; {}", *conflict, error->what());
    }
    throw Error(*error);
  }
  std::vector<ReplyOutput> outputs;
  if (!sequence.runs) return outputs;
  for (const RequestedOutput& requested : request_.outputs) {
    const Tensor& tensor = answer_.outputs[requested.index];
    if (!tensor.present()) continue;  // an optional output that holds nothing
    const std::string& name = signature.outputs[requested.index].name;
    ReplyOutput& output = outputs.emplace_back(&requested, name, tensor);
    if (requested.top_classes > 0) {
      const Classifier classifier = classifier_for(model(), name, tensor, requested.top_classes);
      lease_.resize_for_reply(lease_.size() + classifier.memory_for(tensor));
      output.tensor = classifier.classify(tensor);
    }
    if (!requested.shared.region) continue;
    const Tensor binary = as_binary(output.tensor);
    if (const std::uint64_t room = requested.shared.size.value_or(0); binary.bytes().size() > room) {
      fail("output {} takes {} bytes, but its shared_memory_byte_size is {}", quote(output.name),
           binary.bytes().size(), room);
    }
    output_regions_.at(requested.index)->write(requested.shared.offset, binary.bytes());
  }
  return outputs;
}

void Inference::settle(std::optional<ErrorCode> error) {
  if (!record_) return;
  if (error && (was_applied_ || sequence.is_streamed)) model().batcher->abandon_sequence(*this);
  if (error) record_->outcome = outcome_of(*error);
  if (record_->latency == Clock::duration()) record_->latency = Clock::now() - began_;
  entry_.statistics->record(*record_);
  record_.reset();
}

}  // namespace sluice
