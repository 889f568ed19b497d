#include "server/grpc/codec.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>

#include <numeric>

#include "base/text.h"
#include "server/servable.h"

namespace sluice {
namespace {

using google::protobuf::internal::WireFormatLite;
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

// Two bytes can stand for a whole message or string, and one for a 64-bit number. The count stops at the
// first damaged field.
std::size_t memory_of_fields(google::protobuf::io::CodedInputStream& stream,
                             const google::protobuf::Descriptor& type) {
  using google::protobuf::FieldDescriptor;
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

constexpr std::uint32_t kRawContentsTag = WireFormatLite::MakeTag(
    wire::InferRequest::kRawInputContentsFieldNumber, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);

// The entries of raw_input_contents, in order, from a message that parse_without_raw_contents has accepted.
class RawContents {
 public:
  explicit RawContents(google::protobuf::io::ZeroCopyInputStream& bytes) : stream_(&bytes) { find_next(); }

  bool has_next() const { return has_next_; }
  std::size_t passed() const { return passed_; }

  Tensor read(DataType type, const Shape& shape, BufferPool& pool) {
    require_binary_size(type, shape, size_, "size in raw_input_contents");
    const int size = size_;
    std::shared_ptr<void> buffer = pool.acquire(size);
    if (!stream_.ReadRaw(buffer.get(), std::exchange(size_, 0))) fail("its raw contents are cut short");
    skip();
    return from_binary(type, shape, std::move(buffer), size);
  }

  void skip() {
    ++passed_;
    has_next_ = stream_.Skip(size_);
    if (has_next_) find_next();
  }

 private:
  void find_next() {
    std::uint32_t tag = stream_.ReadTag();
    while (tag != 0 && tag != kRawContentsTag && WireFormatLite::SkipField(&stream_, tag))
      tag = stream_.ReadTag();
    has_next_ = tag == kRawContentsTag && stream_.ReadVarintSizeAsInt(&size_);
  }

  google::protobuf::io::CodedInputStream stream_;
  bool has_next_ = false;
  int size_ = 0;
  std::size_t passed_ = 0;
};

void mark_final(wire::InferResponse& response) {
  (*response.mutable_parameters())["triton_final_response"].set_bool_param(true);
}

}  // namespace

std::size_t memory_to_parse(google::protobuf::io::ZeroCopyInputStream& bytes) {
  google::protobuf::io::CodedInputStream stream(&bytes);
  static const google::protobuf::Descriptor& type = *wire::InferRequest::descriptor();
  return memory_of_fields(stream, type);
}

std::size_t memory_of_strings(const wire::InferRequest& message, std::size_t size) {
  double count = 0;
  for (const wire::InferTensor& input : message.inputs()) {
    if (parse_data_type(input.datatype()) == DataType::kBytes)
      count += std::abs(std::accumulate(input.shape().begin(), input.shape().end(), 1.0, std::multiplies()));
  }
  const std::size_t most = size / 2;  // each takes two bytes at least
  return count == 0 ? 0
                    : size + (sizeof(std::string) *
                              (count < static_cast<double>(most) ? static_cast<std::size_t>(count) : most));
}

wire::InferRequest parse_without_raw_contents(google::protobuf::io::ZeroCopyInputStream& bytes) {
  google::protobuf::io::CodedInputStream stream(&bytes);
  std::string others;
  bool valid = true;
  {
    google::protobuf::io::StringOutputStream sink(&others);
    google::protobuf::io::CodedOutputStream copy(&sink);
    for (std::uint32_t tag = 0; valid && (tag = stream.ReadTag()) != 0;)
      valid = tag == kRawContentsTag ? WireFormatLite::SkipField(&stream, tag)
                                     : WireFormatLite::SkipField(&stream, tag, &copy);
  }
  wire::InferRequest message;
  if (!valid || !stream.ConsumedEntireMessage() || !message.ParseFromString(others))
    fail("the request is not a valid ModelInferRequest");
  return message;
}

SequenceTag sequence_of(const wire::InferRequest& message) {
  SequenceTag tag;
  for (const auto& [key, value] : message.parameters()) {
    if (key == "sequence_start") tag.starts = value.bool_param();
    if (key == "sequence_end") tag.ends = value.bool_param();
    if (key == "sequence_start" || key == "sequence_end") tag.is_malformed |= !value.has_bool_param();
    if (key != "sequence_id") continue;
    const std::uint64_t number = value.uint64_param() + static_cast<std::uint64_t>(value.int64_param());
    tag.id = number > 0 ? std::to_string(number) : std::string(value.string_param());
  }
  return tag;
}

InferRequest decode_message(const wire::InferRequest& message,
                            google::protobuf::io::ZeroCopyInputStream& bytes, const Signature& signature,
                            BufferPool& pool) {
  InferRequest request{.id = message.id(),
                       .timeout_microseconds = count_in(message.parameters(), "timeout").value_or(0),
                       .inputs = std::vector<Tensor>(signature.inputs.size()),
                       .sequence = sequence_of(message)};
  std::vector<bool> given(signature.inputs.size());
  RawContents raw(bytes);
  const bool has_raw = raw.has_next();
  for (const wire::InferTensor& input : message.inputs()) {
    const std::size_t index = find_input(signature, input.name());
    const TensorSpec& spec = signature.inputs[index];
    if (given[index]) fail("input {}: it is given twice", quote(spec.name));
    given[index] = true;
    const Shape shape(input.shape().begin(), input.shape().end());
    check_declared_input(spec, input.datatype(), shape);
    if (SharedRange shared = shared_range_in(input.parameters()); shared.region) {
      add_shared_input(request, signature, index, shape, std::move(shared));
    } else if (!has_raw) {
      request.inputs[index] =
          about_input(spec, [&] { return read_contents(input.contents(), spec.type, shape); });
    } else if (!raw.has_next() || input.contents().ByteSizeLong() > 0) {
      fail("input {}: with raw_input_contents, each input needs an entry there and no contents",
           quote(spec.name));
    } else {
      request.inputs[index] = about_input(spec, [&] { return raw.read(spec.type, shape, pool); });
    }
  }
  check_inputs_given(request, signature, [&](std::size_t i) -> bool { return given[i]; });
  const std::size_t needed = raw.passed();
  while (raw.has_next()) raw.skip();
  if (raw.passed() > needed)
    fail("raw_input_contents has {} entries, but the inputs need {}", raw.passed(), needed);

  for (const wire::InferRequest::Output& output : message.outputs()) {
    add_requested_output(request, signature, output.name(),
                         {.top_classes = count_in(output.parameters(), "classification").value_or(0),
                          .shared = shared_range_in(output.parameters())});
  }
  if (request.outputs.empty()) request.outputs = all_outputs(signature, true);
  return request;
}

std::vector<Piece> encode_message(std::string_view model, std::uint64_t version, const std::string& id,
                                  std::span<const ReplyOutput> outputs, bool streamed) {
  wire::InferResponse response;
  response.set_model_name(model);
  response.set_model_version(std::to_string(version));
  response.set_id(id);
  if (streamed) mark_final(response);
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
