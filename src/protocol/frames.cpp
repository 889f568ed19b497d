#include "protocol/frames.h"

#include <cstring>

#include "base/text.h"

namespace sluice {
namespace {

constexpr std::size_t kLargestHeader = std::size_t{256} << 10U;
constexpr std::size_t kLargestPayload = std::numeric_limits<int>::max();
constexpr std::size_t kMostRuns = 64;
constexpr std::size_t kLeastMeanRun = 16;

// The lengths of the runs of equal elements, or none unless they are few and long. It gives up early.
std::vector<std::size_t> runs_of(const Tensor& tensor) {
  const std::size_t width = size_of(tensor.type());
  const std::size_t most = std::min(kMostRuns, tensor.size() / kLeastMeanRun);
  std::vector<std::size_t> runs;
  for (std::span<const std::byte> rest = tensor.bytes(); !rest.empty();) {
    if (runs.size() == most) return {};
    const auto repeated = std::ranges::mismatch(rest.subspan(width), rest).in2 - rest.begin();
    rest = rest.subspan(runs.emplace_back(1 + (repeated / width)) * width);
  }
  return runs;
}

Tensor first_of_each(const Tensor& tensor, const std::vector<std::size_t>& runs) {
  const std::size_t width = size_of(tensor.type());
  Tensor firsts = Tensor::allocate(tensor.type(), {std::ssize(runs)});
  for (std::size_t run = 0, element = 0; run < runs.size(); element += runs[run++])
    std::memcpy(&firsts.bytes()[run * width], &tensor.bytes()[element * width], width);
  return firsts;
}

// Throws unless its type, shape and size agree.
std::uint64_t memory_of(const wire::LinkTensor& described) {
  if (described.datatype().empty() && described.size() == 0) return 0;
  const std::optional<DataType> type = parse_data_type(described.datatype());
  if (!type || type == DataType::kOpaque) fail("it has the unknown datatype {}", quote(described.datatype()));
  if (std::cmp_greater(described.shape_size(), kMaxRank)) fail("it has more than {} dimensions", kMaxRank);
  const std::size_t count = element_count(shape_of(described));
  if (count > kLargestPayload) fail(ErrorCode::kTooLarge, "it is more than a link carries");
  if (described.runs().empty()) {
    require_binary_size(*type, shape_of(described), described.size(), "size");
    return is_numeric(*type) ? described.size() : (2 * described.size()) + (count * sizeof(std::string));
  }
  std::size_t covered = 0;
  for (const std::uint64_t run : described.runs()) covered += run > 0 && run <= count ? run : count + 1;
  if (!is_numeric(*type) || covered != count || described.size() != described.runs_size() * size_of(*type))
    fail("its runs do not fit its type and shape");
  return count * size_of(*type);
}

}  // namespace

void Frame::add(std::string_view name, const Tensor& tensor) {
  wire::LinkTensor& described = *header.add_tensors();
  described.set_name(name);
  if (!tensor.present()) return;
  described.set_datatype(name_of(tensor.type()));
  described.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
  Tensor raw = as_binary(tensor);
  payload_ += raw.byte_count();
  if (const auto runs = is_numeric(tensor.type()) ? runs_of(raw) : std::vector<std::size_t>();
      !runs.empty()) {
    described.mutable_runs()->Assign(runs.begin(), runs.end());
    raw = first_of_each(raw, runs);
  }
  described.set_size(raw.byte_count());
  pieces_.push_back({.tensor = std::move(raw)});
}

std::vector<Piece> Frame::encode() && {
  std::string& start = pieces_.front().bytes;
  const auto length = static_cast<std::uint32_t>(header.ByteSizeLong());
  start.assign(reinterpret_cast<const char*>(&length), sizeof length);
  start += header.SerializeAsString();
  if (length > kLargestHeader || payload_ > kLargestPayload)
    fail(ErrorCode::kTooLarge, "its tensors are more than a link carries; cut where less crosses");
  size_of_message(pieces_, "a frame");
  return std::move(pieces_);
}

FrameReader::FrameReader(google::protobuf::io::ZeroCopyInputStream& bytes, std::size_t size)
    : stream_(&bytes) {
  std::uint32_t length = 0;
  std::string text;
  if (!stream_.ReadLittleEndian32(&length) || length > kLargestHeader ||
      !stream_.ReadString(&text, static_cast<int>(length)) || !header_.ParseFromString(text))
    fail("it is not a frame of a link; give both hosts the same release of Sluice");
  std::size_t left = size - sizeof length - length;
  for (const wire::LinkTensor& described : header_.tensors()) {
    if (described.size() > left) fail("the frame ends inside tensor {}", quote(described.name()));
    left -= described.size();
    memory_ += with_context("tensor " + quote(described.name()), [&] { return memory_of(described); });
  }
}

Tensor FrameReader::read(const wire::LinkTensor& described, BufferPool& pool) {
  const std::optional<DataType> type = parse_data_type(described.datatype());
  if (!type) return {};
  const bool has_runs = !described.runs().empty();
  std::shared_ptr<void> buffer = pool.acquire(described.size());
  if (!stream_.ReadRaw(buffer.get(), static_cast<int>(described.size()))) fail("its bytes are cut short");
  Tensor sent = from_binary(*type, has_runs ? Shape{described.runs_size()} : shape_of(described),
                            std::move(buffer), described.size());
  if (!has_runs) return sent;

  Tensor whole = Tensor::allocate(*type, shape_of(described), pool);
  with_element_type(*type, [&]<typename Element>() {
    auto out = whole.elements<Element>().begin();
    for (int run = 0; run < described.runs_size(); ++run)
      out = std::fill_n(out, described.runs(run), sent.elements<Element>()[run]);
  });
  return whole;
}

void FrameReader::skip(const wire::LinkTensor& described) {
  if (!stream_.Skip(static_cast<int>(described.size()))) fail("its bytes are cut short");
}

}  // namespace sluice
