#include "server/grpc/codec.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>

#include "core/text.h"
#include "server/served_model.h"

namespace sluice {
namespace {

using Parameters = google::protobuf::Map<std::string, wire::Parameter>;

std::optional<std::uint64_t> count_in(const Parameters& parameters, const char* key) {
  const auto found = parameters.find(key);
  if (found == parameters.end()) return std::nullopt;
  const wire::Parameter& value = found->second;
  if (value.has_uint64_param()) return value.uint64_param();
  if (!value.has_int64_param() || value.int64_param() < 0) fail("'{}' must be a whole number from 0 up", key);
  return value.int64_param();
}

SharedRange shared_range_in(const Parameters& parameters) {
  const auto region = parameters.find("shared_memory_region");
  if (region == parameters.end()) return {};
  return {std::string(region->second.string_param()), count_in(parameters, "shared_memory_byte_size"),
          count_in(parameters, "shared_memory_offset").value_or(0)};
}

// Two bytes can stand for a whole message or string, and one for a 64-bit number. It stops where they are
// damaged.
std::size_t memory_of_fields(google::protobuf::io::CodedInputStream& stream,
                             const google::protobuf::Descriptor& type) {
  using google::protobuf::FieldDescriptor;
  using google::protobuf::internal::WireFormatLite;
  constexpr std::size_t kForAnObject = 160;
  constexpr std::size_t kForANumber = 16;
  std::size_t bytes = 0;
  while (const std::uint32_t tag = stream.ReadTag()) {
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const int start = stream.CurrentPosition();
    const bool sized = WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    if (sized && field != nullptr && field->message_type() != nullptr) {
      const auto outer = stream.ReadLengthAndPushLimit();
      bytes += kForAnObject + memory_of_fields(stream, *field->message_type());
      stream.PopLimit(outer);
      continue;
    }
    if (!WireFormatLite::SkipField(&stream, tag)) break;
    const bool is_text = field != nullptr && field->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
    const bool is_real = field != nullptr && (field->type() == FieldDescriptor::TYPE_FLOAT ||
                                              field->type() == FieldDescriptor::TYPE_DOUBLE);
    const std::size_t length = stream.CurrentPosition() - start;
    bytes += (sized ? kForAnObject / 2 : kForANumber) +
             (is_text || is_real ? length : length * sizeof(std::int64_t));
  }
  return bytes;
}

void mark_final(wire::InferResponse& response) {
  (*response.mutable_parameters())["triton_final_response"].set_bool_param(true);
}

}  // namespace

std::size_t memory_to_parse(google::protobuf::io::ZeroCopyInputStream& bytes) {
  google::protobuf::io::CodedInputStream stream(&bytes);
  static const google::protobuf::Descriptor& type = *wire::InferRequest::descriptor();
  return memory_of_fields(stream, type);
}

InferRequest decode_message(wire::InferRequest& message, const Signature& signature) {
  InferRequest request{.id = message.id(),
                       .timeout_microseconds = count_in(message.parameters(), "timeout").value_or(0),
                       .from_a_pipeline = message.parameters().contains(kAsksForTheseKey),
                       .inputs = std::vector<Tensor>(signature.inputs.size())};
  std::vector<bool> given(signature.inputs.size());
  auto& raw = *message.mutable_raw_input_contents();
  int raw_used = 0;
  for (const wire::InferTensor& input : message.inputs()) {
    const std::size_t index = find_input(signature, input.name());
    const TensorSpec& spec = signature.inputs[index];
    if (given[index]) fail("input {}: it is given twice", quote(spec.name));
    given[index] = true;
    const Shape shape(input.shape().begin(), input.shape().end());
    check_declared_input(spec, input.datatype(), shape);
    if (SharedRange shared = shared_range_in(input.parameters()); shared.region) {
      add_shared_input(request, signature, index, shape, std::move(shared));
    } else if (raw.empty()) {
      request.inputs[index] =
          about_input(spec, [&] { return read_contents(input.contents(), spec.type, shape); });
    } else if (raw_used == raw.size() || input.contents().ByteSizeLong() > 0) {
      fail("input {}: with raw_input_contents, each input needs an entry there and no contents",
           quote(spec.name));
    } else {
      request.inputs[index] = about_input(spec, [&] {
        return adopt_raw_contents(raw[raw_used++], spec.type, shape, "size in raw_input_contents");
      });
    }
  }
  for (std::size_t i = 0; i < given.size(); ++i) check_given(signature.inputs[i], given[i]);
  if (raw_used < raw.size())
    fail("raw_input_contents has {} entries, but the inputs need {}", raw.size(), raw_used);

  for (const wire::InferRequest::Output& output : message.outputs()) {
    add_requested_output(request, signature, output.name(),
                         {.top_classes = count_in(output.parameters(), "classification").value_or(0),
                          .shared = shared_range_in(output.parameters())});
  }
  if (request.outputs.empty()) request.outputs = all_outputs(signature, true);
  return request;
}

std::vector<Piece> encode_message(std::string_view model, const std::string& id,
                                  std::span<const ReplyOutput> outputs, bool streamed,
                                  const std::optional<StageReport>& report) {
  wire::InferResponse response;
  response.set_model_name(model);
  response.set_model_version(kModelVersion);
  response.set_id(id);
  if (streamed) mark_final(response);
  if (report) {
    Parameters& parameters = *response.mutable_parameters();
    parameters[kLatencyKey].set_int64_param(report->latency / std::chrono::nanoseconds(1));
    parameters[kComputeKey].set_int64_param(report->computed / std::chrono::nanoseconds(1));
    parameters[kStageChecksumKey].set_string_param(report->checksum);
  }
  std::vector<Piece> pieces(1);
  for (const ReplyOutput& output : outputs) {
    describe_tensor(*response.add_outputs(), output.name, output.tensor);
    // Clients index the list, so one in shared memory has an entry too.
    pieces.push_back(raw_piece(wire::InferResponse::kRawOutputContentsFieldNumber,
                               output.requested->shared.region ? Tensor() : output.tensor));
  }
  std::string& start = pieces.front().bytes = response.SerializeAsString();
  const std::size_t size = size_of_message(pieces, "the reply, for which HTTP would do,");
  if (streamed) start.insert(0, field_header(wire::StreamResponse::kInferResponseFieldNumber, size));
  return pieces;
}

std::string encode_stream_error(const std::string& id, std::string_view message) {
  wire::StreamResponse response;
  response.set_error_message(valid_utf8(message));
  response.mutable_infer_response()->set_id(id);
  mark_final(*response.mutable_infer_response());
  return response.SerializeAsString();
}

}  // namespace sluice
