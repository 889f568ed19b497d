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
  // A model may misstate its outputs' shapes. Another Sluice runs it just as this one would.
  const bool shape_will_do =
      reply.parameters().contains(kLatencyKey) || compatible(spec, fixed_spec("", spec.type, shape));
  if (described.datatype() != name_of(spec.type) || !shape_will_do)
    fail("it is {} {}, where the stage has {}", quote(described.datatype()), format_shape(shape),
         describe(spec));
  if (reply.raw_output_contents().empty()) return read_contents(described.contents(), spec.type, shape);
  if (position >= reply.raw_output_contents_size()) fail("it has no entry in raw_output_contents");
  return adopt_raw_contents(*reply.mutable_raw_output_contents(position), spec.type, shape, "size");
}

}  // namespace

std::vector<Piece> encode_request(const Contract& contract, std::span<const Tensor> inputs,
                                  const RunContext& context) {
  wire::InferRequest request;
  request.set_model_name(contract.name);
  auto& parameters = *request.mutable_parameters();
  parameters[kAsksForTheseKey].set_bool_param(true);
  if (!contract.state.empty()) {
    static std::atomic<std::uint64_t> trials = 0;  // a run outside any sequence is one by itself
    const bool is_trial = context.sequences.empty();
    const SequenceStep step =
        is_trial ? SequenceStep{.key = ++trials, .ends = true} : context.sequences.front();
    parameters["sequence_id"].set_string_param(
        fmt::format("{}-{}{}", contract.sequence_prefix, is_trial ? "trial-" : "", step.key));
    parameters["sequence_start"].set_bool_param(step.number == 0);
    parameters["sequence_end"].set_bool_param(step.ends);
  }
  std::vector<Piece> pieces(1);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].present() || contract.state.contains(contract.inputs[i].name)) continue;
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

void decode_reply(wire::InferResponse& reply, const Contract& contract, std::span<Tensor> outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<TensorSpec>& spec = contract.outputs[i];
    if (!spec) continue;
    try {
      const auto found = std::ranges::find(reply.outputs(), spec->name, &wire::InferTensor::name);
      if (found == reply.outputs().end() && spec->optional) continue;
      if (found == reply.outputs().end()) fail("it is missing");
      outputs[i] = decode_output(reply, static_cast<int>(found - reply.outputs().begin()), *spec);
    } catch (const Error& error) {
      fail(ErrorCode::kInternal, "output {} of its reply: {}", quote(spec->name), error.what());
    }
  }
}

std::optional<Clock::duration> reported_time(const wire::InferResponse& reply, const char* key) {
  const auto found = reply.parameters().find(key);
  if (found == reply.parameters().end()) return std::nullopt;
  return std::chrono::nanoseconds(std::max<std::int64_t>(0, found->second.int64_param()));
}

std::string_view reported_checksum(const wire::InferResponse& reply) {
  const auto found = reply.parameters().find(kStageChecksumKey);
  return found != reply.parameters().end() ? std::string_view(found->second.string_param()) : "";
}

}  // namespace sluice::remote
