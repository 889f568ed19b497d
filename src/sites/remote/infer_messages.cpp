#include "sites/remote/infer_messages.h"

#include <algorithm>
#include <atomic>

namespace sluice::remote {
namespace {

Tensor decode_output(wire::InferResponse& reply, int position, const TensorSpec& spec) {
  const wire::InferTensor& described = reply.outputs(position);
  if (std::cmp_greater(described.shape_size(), kMaxRank)) fail("it has more than {} dimensions", kMaxRank);
  const Shape shape(described.shape().begin(), described.shape().end());
  element_count(shape);
  if (described.datatype() != name_of(spec.type) || !compatible(spec, fixed_spec("", spec.type, shape)))
    fail("it is {} {}, where the stage has {}", quote(described.datatype()), format_shape(shape),
         describe(spec));
  if (reply.raw_output_contents().empty()) return read_contents(described.contents(), spec.type, shape);
  if (position >= reply.raw_output_contents_size()) fail("it has no entry in raw_output_contents");
  return adopt_raw_contents(*reply.mutable_raw_output_contents(position), spec.type, shape, "size");
}

// Nothing for a stage without state. A run outside any sequence is one by itself.
std::optional<wire::Step> step_of(const Contract& contract, const RunContext& context) {
  if (contract.state.empty()) return std::nullopt;
  static std::atomic<std::uint64_t> trials = 0;
  const bool is_trial = context.sequences.empty();
  const SequenceStep own = is_trial ? SequenceStep{.key = ++trials, .ends = true} : context.sequences.front();
  wire::Step step;
  step.set_sequence(fmt::format("{}-{}{}", contract.sequence_prefix, is_trial ? "trial-" : "", own.key));
  step.set_number(own.number);
  step.set_ends(own.ends);
  return step;
}

bool is_sent(const Contract& contract, std::span<const Tensor> inputs, std::size_t input) {
  return inputs[input].present() && !contract.state.contains(contract.inputs[input].name);
}

[[noreturn]] void refuse_output(const TensorSpec& spec, std::string_view why) {
  fail(ErrorCode::kInternal, "output {} of its reply: {}", quote(spec.name), why);
}

}  // namespace

Frame encode_order(const Contract& contract, const Host::Order& order, const RunContext& context) {
  Frame frame;
  wire::Order& message = *frame.header.mutable_order();
  message.set_model(contract.name);
  message.set_checksum(contract.checksum);
  if (context.deadline != kNever) {
    message.set_timeout_microseconds(
        std::max<std::int64_t>(0, (context.deadline - Clock::now()) / std::chrono::microseconds(1)));
  }
  if (auto step = step_of(contract, context)) *message.mutable_step() = std::move(*step);
  message.mutable_routes()->Assign(order.routes.begin(), order.routes.end());
  for (const std::size_t input : order.awaited) message.add_awaited(contract.inputs[input].name);
  for (std::size_t i = 0; i < order.inputs.size(); ++i) {
    if (is_sent(contract, order.inputs, i)) frame.add(contract.inputs[i].name, order.inputs[i]);
  }
  for (std::size_t i = 0; i < contract.outputs.size(); ++i) {
    if (const auto& output = contract.outputs[i]; output && !order.withheld.contains(i))
      message.add_outputs(output->name);
  }
  return frame;
}

// A model may misstate its outputs' shapes. Another Sluice runs it just as this one would.
void decode_result(FrameReader& reply, const Contract& contract, const std::set<std::size_t>& withheld,
                   std::span<Tensor> outputs) {
  std::map<std::string, Tensor, std::less<>> sent;
  for (const wire::LinkTensor& described : reply.header().tensors())
    sent[described.name()] = reply.read(described, BufferPool::global());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<TensorSpec>& spec = contract.outputs[i];
    if (!spec) continue;
    outputs[i] = sent[spec->name];
    if (!outputs[i].present() && !spec->optional && !withheld.contains(i))
      refuse_output(*spec, "it is missing");
    if (outputs[i].present() && outputs[i].type() != spec->type) refuse_output(*spec, "it has another type");
  }
}

std::vector<Piece> encode_request(const Contract& contract, std::span<const Tensor> inputs,
                                  const RunContext& context) {
  wire::InferRequest request;
  request.set_model_name(contract.name);
  if (const auto step = step_of(contract, context)) {
    auto& parameters = *request.mutable_parameters();
    parameters["sequence_id"].set_string_param(step->sequence());
    parameters["sequence_start"].set_bool_param(step->number() == 0);
    parameters["sequence_end"].set_bool_param(step->ends());
  }
  std::vector<Piece> pieces(1);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_sent(contract, inputs, i)) continue;
    describe_tensor(*request.add_inputs(), contract.inputs[i].name, inputs[i]);
    pieces.push_back(raw_piece(wire::InferRequest::kRawInputContentsFieldNumber, inputs[i]));
  }
  for (const std::optional<TensorSpec>& output : contract.outputs) {
    if (output) request.add_outputs()->set_name(output->name);
  }
  pieces.front().bytes = request.SerializeAsString();
  size_of_message(pieces, "the request");
  return pieces;
}

void decode_reply(grpc::ByteBuffer& bytes, const Contract& contract, std::span<Tensor> outputs) {
  wire::InferResponse reply;
  parse_reply(bytes, reply);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<TensorSpec>& spec = contract.outputs[i];
    if (!spec) continue;
    try {
      const auto found = std::ranges::find(reply.outputs(), spec->name, &wire::InferTensor::name);
      if (found == reply.outputs().end() && spec->optional) continue;
      if (found == reply.outputs().end()) fail("it is missing");
      outputs[i] = decode_output(reply, static_cast<int>(found - reply.outputs().begin()), *spec);
    } catch (const Error& error) {
      refuse_output(*spec, error.what());
    }
  }
}

}  // namespace sluice::remote
