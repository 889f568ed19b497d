#include "server/http/request_decoder.h"

#include <simdjson.h>

#include <algorithm>

#include "base/text.h"
#include "server/http/json_elements.h"

namespace sluice {
namespace {

namespace ondemand = simdjson::ondemand;

static_assert(kJsonPadding >= simdjson::SIMDJSON_PADDING);

constexpr std::size_t kLargestReusedParser = std::size_t{4} << 20U;

// The parser keeps four bytes for each token, and a copy of the strings. A token is one of these characters,
// or follows one.
std::size_t memory_to_index(std::string_view json) {
  const std::size_t marks = std::ranges::count_if(json, [](unsigned char letter) {
    return letter <= '"' || letter == ',' || letter == ':' || (letter | 0x20U) == '{' ||
           (letter | 0x20U) == '}';
  });
  return (sizeof(std::uint32_t) * std::min(json.size(), 2 * marks)) + json.size();
}

// One entry of `inputs`, as the client wrote it.
struct InputEntry {
  std::optional<std::string_view> name;
  std::optional<std::string_view> datatype;
  std::optional<Shape> shape;
  std::optional<std::uint64_t> binary_size;
  SharedRange shared;
  bool has_data = false;
  std::string problem;  // kept until the name is known, as keys come in any order
};

template <typename Result>
auto expect(Result&& result, std::string_view key, std::string_view kind) {
  if (result.error() == simdjson::INCORRECT_TYPE || result.error() == simdjson::NUMBER_ERROR)
    fail("'{}' must be {}", key, kind);
  return std::forward<Result>(result).value();
}

// The parser skips a value by counting brackets, so a malformed one could make the two passes disagree.
void check_ignored(ondemand::value& value, std::size_t depth = 0) {
  if (depth > kMaxRank) fail("the request is nested more than {} levels deep", kMaxRank);
  const std::string_view token = trim(value.raw_json_token());
  if (token == "{") {
    for (ondemand::field field : value.get_object()) check_ignored(field.value(), depth + 1);
  } else if (token == "[") {
    for (ondemand::value item : value.get_array()) check_ignored(item, depth + 1);
  } else if (token.starts_with('"')) {
    value.get_string().value();
  } else if (token != "true" && token != "false" && token != "null" && !parse_number<double>(token)) {
    fail("the request is not valid JSON: {} is not a value", quote(token));
  }
}

// Calls `callback(key, value)` for each member. A null counts as absent, since generated clients write them.
template <typename Callback>
void for_each_member(ondemand::object object, const Callback& callback) {
  for (ondemand::field field : object) {
    const std::string_view key = field.unescaped_key();
    if (trim(field.value().raw_json_token()) != "null") callback(key, field.value());
  }
}

template <typename Callback>
void for_each_parameter(ondemand::value& parameters, const Callback& callback) {
  for_each_member(expect(parameters.get_object(), "parameters", "an object"), callback);
}

// Returns whether `key` is one of the parameters that place a tensor in shared memory.
bool read_shared_parameter(std::string_view key, ondemand::value& value, SharedRange& range) {
  if (key == "shared_memory_region") {
    range.region = expect(value.get_string(), key, "a string");
  } else if (key == "shared_memory_byte_size") {
    range.size = expect(value.get_uint64(), key, "a whole number");
  } else if (key == "shared_memory_offset") {
    range.offset = expect(value.get_uint64(), key, "a whole number");
  } else {
    return false;
  }
  return true;
}

// Returns whether it has used up the value. A model without state ignores these, so none is refused here.
bool read_sequence_parameter(std::string_view key, ondemand::value& value, SequenceTag& tag) {
  const std::string_view token = trim(value.raw_json_token());
  if (key == "sequence_start") tag.starts = token == "true";
  if (key == "sequence_end") tag.ends = token == "true";
  if (key == "sequence_start" || key == "sequence_end")
    tag.is_malformed |= token != "true" && token != "false";
  if (key != "sequence_id") return false;
  const std::uint64_t number = parse_number<std::uint64_t>(token).value_or(0);
  tag.id = number > 0 ? std::to_string(number) : "";
  if (!token.starts_with('"')) return false;
  tag.id = value.get_string().value();
  return true;
}

void read_shape(ondemand::value& value, InputEntry& entry) {
  ondemand::array sizes;
  bool valid = value.get(sizes) == simdjson::SUCCESS;
  Shape& shape = entry.shape.emplace();
  if (valid) {
    for (ondemand::value item : sizes) {
      const std::int64_t size = parse_number<std::int64_t>(trim(item.raw_json_token())).value_or(-1);
      valid = valid && size >= 0 && shape.size() < kMaxRank;
      if (valid) shape.push_back(size);
    }
  }
  if (!valid)
    entry.problem = fmt::format("its shape must be an array of at most {} sizes, each from 0 up", kMaxRank);
}

InputEntry read_input_entry(ondemand::object object) {
  InputEntry entry;
  for_each_member(object, [&](std::string_view key, ondemand::value& value) {
    if (key == "name") {
      entry.name = expect(value.get_string(), key, "a string");
    } else if (key == "datatype") {
      if (value.get(entry.datatype.emplace()) != simdjson::SUCCESS)
        entry.problem = "its datatype must be a string";
    } else if (key == "shape") {
      read_shape(value, entry);
    } else if (key == "data") {
      entry.has_data = true;
    } else if (key == "parameters") {
      for_each_parameter(value, [&](std::string_view parameter, ondemand::value& setting) {
        if (read_shared_parameter(parameter, setting, entry.shared)) return;
        if (parameter != "binary_data_size") return check_ignored(setting);
        entry.binary_size = parse_number<std::uint64_t>(trim(setting.raw_json_token()));
        if (!entry.binary_size) entry.problem = "its binary_data_size must be a whole number from 0 up";
      });
    } else {
      check_ignored(value);
    }
  });
  return entry;
}

// The first pass reads and checks all but the elements. The second reads those, whatever the order of keys.
class Decoder {
 public:
  Decoder(std::size_t json_size, std::size_t binary_size, const Signature& signature, BufferPool& pool,
          const Reserve& reserve)
      : signature_(signature),
        pool_(pool),
        reserve_(reserve),
        json_size_(json_size),
        json_room_(json_size),
        binary_room_(binary_size) {}

  DecodedRequest decode(ondemand::document& document) && {
    for_each_member(expect(document.get_object(), "the request", "a JSON object"),
                    [&](std::string_view key, ondemand::value& value) { read_member(key, value); });
    if (!document.at_end())
      fail("text follows the JSON; with binary tensors, send Inference-Header-Content-Length");
    check_inputs();
    choose_outputs();

    decoded_.request.inputs.resize(signature_.inputs.size());
    if (decoded_.binary_inputs.size() + decoded_.request.shared_inputs.size() < inputs_.size()) {
      document.rewind();
      for_each_member(document.get_object(), [&](std::string_view key, ondemand::value& value) {
        if (key == "inputs") read_elements(value);
      });
    }
    return std::move(decoded_);
  }

 private:
  struct Input {
    std::size_t index;
    Shape shape;
  };

  void read_member(std::string_view key, ondemand::value& value) {
    if (key == "id") {
      decoded_.request.id = expect(value.get_string(), key, "a string");
    } else if (key == "inputs") {
      if (std::exchange(has_inputs_, true)) fail("'inputs' appears twice");
      for (ondemand::value item : expect(value.get_array(), key, "an array"))
        add_input(read_input_entry(expect(item.get_object(), key, "an array of objects")));
    } else if (key == "outputs") {
      for (ondemand::value item : expect(value.get_array(), key, "an array"))
        add_output(expect(item.get_object(), key, "an array of objects"));
    } else if (key == "parameters") {
      for_each_parameter(value, [&](std::string_view parameter, ondemand::value& setting) {
        if (parameter == "binary_data_output") {
          binary_by_default_ = expect(setting.get_bool(), parameter, "true or false");
          return;
        }
        if (parameter == "timeout") {  // ignored unless it is in whole microseconds, as Triton's is
          decoded_.request.timeout_microseconds =
              parse_number<std::uint64_t>(trim(setting.raw_json_token())).value_or(0);
        }
        if (!read_sequence_parameter(parameter, setting, decoded_.request.sequence)) check_ignored(setting);
      });
    } else {
      check_ignored(value);
    }
  }

  void add_input(InputEntry entry) {
    if (!entry.name) fail("input number {} has no name", inputs_.size() + 1);
    const std::size_t index = find_input(signature_, *entry.name);
    const TensorSpec& spec = signature_.inputs[index];
    const auto refuse = [&](std::string_view why) { fail("input {}: {}", quote(spec.name), why); };
    if (std::ranges::count(inputs_, index, &Input::index) > 0) refuse("it is given twice");
    if (!entry.problem.empty()) refuse(entry.problem);
    if (!entry.shape || !entry.datatype)
      fail("input {} needs a shape and a datatype; the model takes {}", quote(spec.name), describe(spec));
    check_declared_input(spec, *entry.datatype, *entry.shape);
    if (entry.shared.region) {
      if (entry.has_data || entry.binary_size) refuse("it is in shared memory, so it takes no data");
      add_shared_input(decoded_.request, signature_, index, *entry.shape, std::move(entry.shared));
    } else if (entry.has_data == entry.binary_size.has_value()) {
      refuse("it needs either data or binary_data_size");
    } else if (entry.binary_size) {
      claim_bytes({index, *entry.shape, *entry.binary_size}, spec);
    } else {
      claim_text(*entry.shape, spec);
    }
    inputs_.push_back({index, std::move(*entry.shape)});
  }

  // An element takes a character and a comma at least, so a small request cannot cause a large allocation.
  void claim_text(const Shape& shape, const TensorSpec& spec) {
    const std::size_t count = element_count(shape);
    if (2 * count > json_room_) {
      fail("input {}: its shape {} needs {}, but its data has fewer", quote(spec.name), format_shape(shape),
           count_of(count, "element"));
    }
    json_room_ -= 2 * count;
    reserve_(is_numeric(spec.type) ? count * size_of(spec.type)
                                   : (count * sizeof(std::string)) + std::exchange(json_size_, 0));
  }

  void claim_bytes(BinaryInput input, const TensorSpec& spec) {
    check_binary_size(spec, input, "binary_data_size");
    if (input.size > binary_room_) {
      fail("input {}: its binary_data_size is {}, but the body has only {} bytes left", quote(spec.name),
           input.size, binary_room_);
    }
    binary_room_ -= input.size;
    decoded_.binary_inputs.push_back(std::move(input));
  }

  void check_inputs() {
    check_inputs_given(decoded_.request, signature_,
                       [this](std::size_t i) { return std::ranges::count(inputs_, i, &Input::index) > 0; });
    if (binary_room_ == 0) return;
    if (decoded_.binary_inputs.empty())
      fail("{} bytes follow the JSON, but no input has a binary_data_size", binary_room_);
    fail("the body has {} bytes too many after input {}", binary_room_,
         quote(signature_.inputs[decoded_.binary_inputs.back().index].name));
  }

  void add_output(ondemand::object object) {
    RequestedOutput output;
    std::string_view name;
    std::optional<bool>& binary = binary_choices_.emplace_back();
    const auto read_parameter = [&](std::string_view key, ondemand::value& setting) {
      if (key == "binary_data") {
        binary = expect(setting.get_bool(), key, "true or false");
      } else if (key == "classification") {
        output.top_classes = expect(setting.get_uint64(), key, "a whole number");
      } else if (!read_shared_parameter(key, setting, output.shared)) {
        check_ignored(setting);
      }
    };
    for_each_member(object, [&](std::string_view key, ondemand::value& value) {
      if (key == "name") {
        name = expect(value.get_string(), key, "a string");
      } else if (key == "parameters") {
        for_each_parameter(value, read_parameter);
      } else {
        check_ignored(value);
      }
    });
    add_requested_output(decoded_.request, signature_, name, std::move(output));
  }

  // Runs after the first pass, since binary_data_output may come after the outputs.
  void choose_outputs() {
    std::vector<RequestedOutput>& chosen = decoded_.request.outputs;
    for (std::size_t i = 0; i < chosen.size(); ++i)
      chosen[i].binary = binary_choices_[i].value_or(binary_by_default_);
    if (chosen.empty()) chosen = all_outputs(signature_, binary_by_default_);
  }

  void read_elements(ondemand::value& entries) {
    std::size_t position = 0;
    for (ondemand::object entry : entries.get_array()) {
      const Input& input = inputs_.at(position++);
      const TensorSpec& spec = signature_.inputs[input.index];
      for_each_member(entry, [&](std::string_view key, ondemand::value& data) {
        if (key != "data") return;
        const Tensor& tensor = decoded_.request.inputs[input.index] =
            Tensor::allocate(spec.type, input.shape, pool_);
        try {
          if (!read_json_elements(data, tensor)) return;
          for (RequestedOutput& output : decoded_.request.outputs) output.nan_is_null = true;
        } catch (const std::exception& error) {
          fail("input {}: {}", quote(spec.name), error.what());
        }
      });
    }
  }

  const Signature& signature_;
  BufferPool& pool_;
  const Reserve& reserve_;
  std::size_t json_size_;  // bounds the text of all strings, so only the first input that has some counts it
  std::size_t json_room_;
  std::size_t binary_room_;
  bool has_inputs_ = false;
  bool binary_by_default_ = false;
  boost::container::small_vector<Input, 4> inputs_;
  boost::container::small_vector<std::optional<bool>, 4> binary_choices_;  // by requested output
  DecodedRequest decoded_;
};

}  // namespace

DecodedRequest decode_request(std::string_view json, std::size_t binary_size, const Signature& signature,
                              BufferPool& pool, const Reserve& reserve) {
  if (json.size() > kLargestReusedParser) reserve(memory_to_index(json));
  thread_local ondemand::parser reused;
  ondemand::parser one_off;  // so that one huge request does not keep its index for good
  try {
    ondemand::parser& parser = json.size() <= kLargestReusedParser ? reused : one_off;
    ondemand::document document = parser.iterate(json.data(), json.size(), json.size() + kJsonPadding);
    return Decoder(json.size(), binary_size, signature, pool, reserve).decode(document);
  } catch (const simdjson::simdjson_error& error) {
    fail("the request is not valid JSON: {}", error.what());
  }
}

SequenceTag peek_at_sequence(std::string_view json, const Reserve& reserve) {
  reserve(memory_to_index(json));
  ondemand::parser parser;
  SequenceTag tag;
  try {
    ondemand::document document = parser.iterate(json.data(), json.size(), json.size() + kJsonPadding);
    for_each_member(document.get_object(), [&](std::string_view key, ondemand::value& value) {
      if (key != "parameters") return;
      for_each_parameter(value, [&](std::string_view name, ondemand::value& setting) {
        read_sequence_parameter(name, setting, tag);
      });
    });
  } catch (const simdjson::simdjson_error&) {
    return {};  // decoding tells what is wrong
  }
  return tag;
}

DecodedRequest decode_bare_request(std::size_t binary_size, const Signature& signature) {
  const auto required = [](const TensorSpec& input) { return !input.optional; };
  const auto spec = std::ranges::find_if(signature.inputs, required);
  if (std::ranges::count_if(signature.inputs, required) != 1 || !spec->dims ||
      std::ranges::count_if(*spec->dims, &Dim::dynamic) > 1) {
    fail("a body without JSON needs a model with one input, that has at most one dynamic dimension");
  }
  Shape shape;
  for (const Dim& dim : spec->dims.value()) shape.push_back(dim.dynamic() ? 1 : dim.size);
  if (is_numeric(spec->type)) {
    const std::size_t row_size = std::max<std::size_t>(1, element_count(shape) * size_of(spec->type));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (spec->dims.value()[axis].dynamic()) shape[axis] = static_cast<std::int64_t>(binary_size / row_size);
    }
  }
  if (is_numeric(spec->type) ? element_count(shape) * size_of(spec->type) != binary_size
                             : element_count(shape) != 1) {
    fail("input {}: {} bytes do not make {}", quote(spec->name), binary_size, describe(*spec));
  }
  return {.request = {.inputs = std::vector<Tensor>(signature.inputs.size()),
                      .outputs = all_outputs(signature, true)},
          .binary_inputs = {
              {static_cast<std::size_t>(spec - signature.inputs.begin()), shape, binary_size, true}}};
}

}  // namespace sluice
