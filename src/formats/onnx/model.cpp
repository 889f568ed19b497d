#include "formats/onnx/model.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <fstream>
#include <limits>
#include <map>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/repairs.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;
using google::protobuf::internal::WireFormatLite;
using onnx::TensorProto;

constexpr std::uint64_t kVectorAlignment = 64;
constexpr std::uint64_t kLongestListOfSizes = 1U << 20U;  // in bytes
constexpr std::uint64_t kPageSize = 4096;

// The range as the tensor states it. Without a length, the tensor's shape decides.
FileRange stated_range(const TensorProto& tensor) {
  FileRange range{.length = raw_size_of(tensor)};
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") range.file = entry.value();
    if (entry.key() != "offset" && entry.key() != "length") continue;
    const auto number = parse_number<std::uint64_t>(entry.value());
    if (!number) fail("its {} is {}, not a number", entry.key(), quote(entry.value()));
    if (entry.key() == "offset") {
      range.offset = *number;
    } else if (*number != range.length && *number != 0) {
      fail("its length is {} bytes, but its shape needs {}", *number, range.length);
    }
  }
  return range;
}

void point_at(TensorProto& tensor, const FileRange& range) {
  tensor.set_data_location(TensorProto::EXTERNAL);
  tensor.clear_external_data();
  for (const auto& [key, value] : {std::pair{"location", range.file.relative_path().string()},
                                   {"offset", std::to_string(range.offset)},
                                   {"length", std::to_string(range.length)}}) {
    auto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

void read_inline(TensorProto& tensor, const FileRange& range) {
  tensor.clear_data_location();
  tensor.clear_external_data();
  std::string& raw = *tensor.mutable_raw_data();
  raw.clear();
  read_in_pieces(range.file, range.offset, range.length, [&](std::string_view piece) { raw += piece; });
}

// The tensor's elements, if the proto holds them in their raw layout.
std::string_view inline_bytes(const TensorProto& tensor) {
  const auto view = [](const auto& field) {
    return as_text(std::as_bytes(std::span(field.data(), field.size())));
  };
  if (tensor.has_raw_data()) return tensor.raw_data();
  switch (tensor.data_type()) {
    case TensorProto::FLOAT: return view(tensor.float_data());
    case TensorProto::DOUBLE: return view(tensor.double_data());
    case TensorProto::INT32: return view(tensor.int32_data());
    case TensorProto::INT64: return view(tensor.int64_data());
    default: return {};
  }
}

// Shape inference cannot read external data. It reads small tensors, and lists of sizes such as Split's.
bool belongs_in_proto(const TensorProto& tensor) {
  const bool may_list_sizes = tensor.dims_size() == 1 && (tensor.data_type() == TensorProto::INT64 ||
                                                          tensor.data_type() == TensorProto::INT32);
  return raw_size_of(tensor) < (may_list_sizes ? kLongestListOfSizes : kSmallestExternalTensor);
}

bool should_leave_proto(const TensorProto& tensor) {
  return !belongs_in_proto(tensor) && inline_bytes(tensor).size() == raw_size_of(tensor);
}

TensorProto without_data(const TensorProto& tensor) {
  TensorProto empty;
  empty.set_name(tensor.name());
  empty.set_data_type(tensor.data_type());
  *empty.mutable_dims() = tensor.dims();
  return empty;
}

// Appends tensors to one file, and points them at it.
class WeightWriter {
 public:
  WeightWriter(const fs::path& file, fs::path location) : out_(file), location_(std::move(location)) {}

  void append(TensorProto& tensor) {
    const std::uint64_t length = raw_size_of(tensor);
    out_.pad_to_multiple_of(length >= 16 * kPageSize ? kPageSize : kVectorAlignment);
    const FileRange range{location_, out_.size(), length};
    if (const auto from = external_range(tensor)) {
      read_in_pieces(from->file, from->offset, from->length,
                     [&](std::string_view piece) { out_.write(piece); });
    } else {
      out_.write(inline_bytes(tensor));
    }
    TensorProto emptied = without_data(tensor);  // clearing a field would keep its memory
    point_at(emptied, range);
    tensor.Swap(&emptied);
  }

 private:
  OutputFile out_;
  fs::path location_;
};

// Moves the chosen tensors to a new file that the model owns.
void move_to_storage(OnnxModel& model, const std::function<bool(const TensorProto&)>& chosen) {
  std::optional<WeightWriter> writer;
  for_each_tensor(model.proto, [&](TensorProto& tensor, bool movable) {
    if (!movable || !chosen(tensor)) return;
    if (!writer) {
      const fs::path file = model.storage.emplace_back(std::make_shared<ScratchDir>())->path() / "weights";
      writer.emplace(file, file);
    }
    writer->append(tensor);
  });
}

// The data file at a location that a model file states.
fs::path find_data_file(const fs::path& model_file, const fs::path& location) {
  if (location.empty() || location.is_absolute() || *location.lexically_normal().begin() == "..") {
    fail("its data is at {}, outside the model's folder; save the model with its data beside it",
         quote(location.string()));
  }
  const fs::path folder = fs::canonical(fs::absolute(model_file).parent_path());
  const fs::path real_folder = fs::canonical(model_file).parent_path();
  const bool beside_target = !fs::exists(folder / location) && fs::exists(real_folder / location);
  fs::path named = (beside_target ? real_folder : folder) / location;
  require_file(named);
  const fs::path real = fs::canonical(named);
  const auto is_inside = [&](const fs::path& top) {
    return std::ranges::mismatch(top, real).in1 == top.end();
  };
  if (!is_inside(folder) && !is_inside(real_folder)) {
    fail("its data file {} is a link to {}, outside the model's folder; copy it there",
         quote(location.string()), real.string());
  }
  return named;
}

// `original` is the file of which the range's file is a snapshot.
void require_within_file(const FileRange& range, const fs::path& original) {
  const std::uint64_t size = fs::file_size(range.file);
  if (range.offset <= size && range.length <= size - range.offset) return;
  fail(
      "it takes {} bytes from offset {} of {}, which has only {}; the file is truncated or belongs to "
      "another model",
      range.length, range.offset, original.string(), size);
}

// Parses a model a field at a time, and moves each large weight to a file at once. So no more than one is
// ever in memory.
class ModelParser {
 public:
  explicit ModelParser(const fs::path& file)
      : file_(file, std::ios::binary), bytes_(&file_, 1 << 18), stream_(&bytes_) {}

  // False if the file is no model.
  bool read() {
    return read_fields(model.proto,
                       [&](std::uint32_t tag) -> std::optional<bool> {
                         if (tag != tag_of(onnx::ModelProto::kGraphFieldNumber)) return std::nullopt;
                         return within_field([&] { return read_graph(*model.proto.mutable_graph()); });
                       }) &&
           model.proto.has_graph();
  }

  bool has_stored(const TensorProto& tensor) const {
    return writer_ && "/" / stated_range(tensor).file == model.storage.front()->path() / "weights";
  }

  OnnxModel model;

 private:
  static std::uint32_t tag_of(int field) {
    return WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
  }

  bool within_field(const std::function<bool()>& read_contents) {
    int length = 0;
    if (!stream_.ReadVarintSizeAsInt(&length)) return false;
    const std::int64_t end = std::int64_t{stream_.CurrentPosition()} + length;
    const auto outer = stream_.PushLimit(length);
    const bool is_whole = read_contents() && stream_.CurrentPosition() == end;
    stream_.PopLimit(outer);
    return is_whole;
  }

  // `read_own` gives nothing for a field that it leaves to protobuf.
  bool read_fields(google::protobuf::MessageLite& message,
                   const std::function<std::optional<bool>(std::uint32_t)>& read_own) {
    std::string others;
    {
      google::protobuf::io::StringOutputStream sink(&others);
      google::protobuf::io::CodedOutputStream copy(&sink);
      while (const std::uint32_t tag = stream_.ReadTag()) {
        const std::optional<bool> is_read = read_own(tag);
        if (!(is_read ? *is_read : WireFormatLite::SkipField(&stream_, tag, &copy))) return false;
      }
    }
    return stream_.ConsumedEntireMessage() && message.MergeFromString(others);
  }

  bool read_graph(onnx::GraphProto& graph) {
    const auto read_into = [&](google::protobuf::MessageLite& message) {
      return within_field([&] { return message.MergeFromCodedStream(&stream_); });
    };
    return read_fields(graph, [&](std::uint32_t tag) -> std::optional<bool> {
      if (tag == tag_of(onnx::GraphProto::kInitializerFieldNumber)) {
        if (!read_into(*graph.add_initializer())) return false;
        store(*graph.mutable_initializer()->rbegin());
        return true;
      }
      if (tag != tag_of(onnx::GraphProto::kNodeFieldNumber)) return std::nullopt;
      onnx::NodeProto& node = *graph.add_node();
      if (!read_into(node)) return false;
      if (node.op_type() == "Constant" && node.attribute_size() == 1 && node.attribute(0).has_t())
        store(*node.mutable_attribute(0)->mutable_t());
      return true;
    });
  }

  void store(TensorProto& tensor) {
    if (tensor.data_location() == TensorProto::EXTERNAL || inline_bytes(tensor).empty() ||
        !should_leave_proto(tensor))
      return;
    if (!writer_) {
      const fs::path file = model.storage.emplace_back(std::make_shared<ScratchDir>())->path() / "weights";
      writer_.emplace(file, file);
    }
    writer_->append(tensor);
  }

  std::ifstream file_;
  google::protobuf::io::IstreamInputStream bytes_;
  google::protobuf::io::CodedInputStream stream_;
  std::optional<WeightWriter> writer_;
};

void parse(ModelParser& parser, const fs::path& file, const fs::path& taken) {
  if (fs::file_size(taken) > std::numeric_limits<int>::max()) {
    fail("{} is past the 2 GB that an ONNX file can hold; save it with external data", file.string());
  }
  if (!with_context(file.string(), [&] { return parser.read(); })) {
    const bool pointer = MappedFile(taken).text().starts_with("version https://git-lfs");
    fail("{} is not an ONNX model{}", file.string(),
         pointer ? " but a Git LFS pointer; run `git lfs pull`" : ", or is truncated");
  }
}

}  // namespace

std::optional<FileRange> external_range(const TensorProto& tensor) {
  if (tensor.data_location() != TensorProto::EXTERNAL) return std::nullopt;
  FileRange range = stated_range(tensor);
  range.file = "/" / range.file;
  return range;
}

OnnxModel load_onnx_model(const fs::path& file, const fs::path& params, Snapshot& snapshot) {
  const fs::path snapped = snapshot.take(file).path;
  ModelParser parser(snapped);
  parse(parser, file, snapped);
  OnnxModel& model = parser.model;
  model.proto.clear_training_info();
  remove_repeated_constants(*model.proto.mutable_graph());
  // By stated location: the original file, and where to read it.
  std::map<fs::path, std::pair<fs::path, fs::path>> data_files;
  const auto locate = [&](const fs::path& location) {
    if (const auto known = data_files.find(location); known != data_files.end()) return known->second;
    if (!params.empty() && !data_files.empty())
      fail("the model has several data files, so `params` cannot stand for them; leave it out");
    const fs::path original = params.empty() ? find_data_file(file, location) : params;
    const Snapshot::File taken = snapshot.take(original);
    if (taken.folder) model.storage.push_back(taken.folder);
    return data_files.try_emplace(location, original, fs::canonical(taken.path)).first->second;
  };
  for_each_tensor(model.proto, [&](TensorProto& tensor, bool movable) {
    if (tensor.data_location() != TensorProto::EXTERNAL) return;
    with_context(fmt::format("{}: tensor {}", file.string(), quote(tensor.name())), [&] {
      if (parser.has_stored(tensor)) return;
      FileRange range = stated_range(tensor);
      const auto [original, readable] = locate(range.file);
      range.file = readable;
      require_within_file(range, original);
      if (movable && !belongs_in_proto(tensor)) {
        point_at(tensor, range);
      } else {
        read_inline(tensor, range);
      }
    });
  });
  with_context(file.string(), [&] { move_to_storage(model, should_leave_proto); });
  return std::move(model);
}

void align_weights(OnnxModel& model) {
  move_to_storage(model, [](const TensorProto& tensor) {
    const auto range = external_range(tensor);
    return range && range->offset % kVectorAlignment != 0;
  });
}

void replace_weights(OnnxModel& model, const std::vector<NamedTensor>& weights) {
  for (TensorProto& tensor : *model.proto.mutable_graph()->mutable_initializer()) {
    const auto index = index_of(weights, tensor.name());
    if (!index) continue;
    TensorProto replacement = without_data(tensor);
    replacement.set_raw_data(as_text(weights[*index].tensor.bytes()));
    tensor.Swap(&replacement);
  }
  move_to_storage(model, should_leave_proto);

  // Unused folders go, or a model whose weights are replaced again and again would fill the disk.
  std::set<fs::path> folders_in_use;
  for_each_tensor(model.proto, [&](const TensorProto& tensor, bool /*movable*/) {
    if (const auto range = external_range(tensor)) folders_in_use.insert(range->file.parent_path());
  });
  std::erase_if(model.storage, [&](const auto& folder) { return !folders_in_use.contains(folder->path()); });
}

void save_onnx_model(const OnnxModel& model, const fs::path& file, const fs::path& params) {
  onnx::ModelProto proto = model.proto;
  WeightWriter writer(params, params.filename());
  for_each_tensor(proto, [&](TensorProto& tensor, bool /*movable*/) {
    if (tensor.data_location() == TensorProto::EXTERNAL) writer.append(tensor);
  });
  write_file(file, proto.SerializeAsString());
}

std::uint64_t weight_bytes_of(const OnnxModel& model) {
  onnx::ModelProto proto = model.proto;
  std::uint64_t bytes = 0;
  for_each_tensor(proto, [&](const TensorProto& tensor, bool /*movable*/) { bytes += raw_size_of(tensor); });
  return bytes;
}

}  // namespace sluice
