#include "formats/tvm/params.h"

#include "base/text.h"

namespace sluice::tvm {
namespace {

constexpr std::uint64_t kListMagic = 0xF7E58D4F05049CB7;
constexpr std::uint64_t kRecordMagic = 0xDD5E40F096B4A13F;

struct RecordHeader {
  std::uint64_t magic = kRecordMagic;
  std::uint64_t reserved = 0;
  std::int32_t device_type = kDLCPU;
  std::int32_t device_id = 0;
  std::uint32_t rank = 0;
  DLDataType type{};
};
static_assert(sizeof(RecordHeader) == 32);

Param read_record(ByteReader& reader, std::string_view name) {
  const auto header = reader.read<RecordHeader>();
  if (header.magic != kRecordMagic || header.device_type != kDLCPU) fail("its record is damaged");
  if (header.rank > kMaxRank) fail("it has {} dimensions; the limit is {}", header.rank, kMaxRank);
  Param param{.name = name, .type = header.type, .shape = Shape(header.rank)};
  for (std::int64_t& size : param.shape) size = reader.read<std::int64_t>();
  const std::uint64_t needed = element_count(param.shape) * size_of(data_type_of(param.type));
  if (const auto stated = reader.read<std::uint64_t>(); stated != needed) {
    fail("it has {} bytes, but {} {} needs {}", stated, name_of(param.type), format_shape(param.shape),
         needed);
  }
  param.data = reader.bytes(needed);
  return param;
}

}  // namespace

bool is_params(std::string_view bytes) {
  return bytes.starts_with(bytes_of(kListMagic));
}

std::vector<Param> parse_params(std::string_view bytes) {
  if (!is_params(bytes)) fail("it is not a TVM params file; write one with tvm.runtime.save_param_dict");
  ByteReader reader(bytes);
  reader.bytes(2 * sizeof(std::uint64_t));  // the magic, and a reserved word
  const std::vector<std::string_view> names = reader.strings();
  return read_records(reader, names, reader.read<std::uint64_t>());
}

std::vector<Param> read_records(ByteReader& reader, const std::vector<std::string_view>& names,
                                std::uint64_t count) {
  if (count != names.size()) fail("it is damaged: it has {} names for {} tensors", names.size(), count);
  std::vector<Param> params;
  for (const std::string_view name : names) {
    params.push_back(with_context("tensor " + quote(name), [&] { return read_record(reader, name); }));
  }
  return params;
}

void write_params(const std::vector<Param>& params, const std::function<void(std::string_view)>& write) {
  std::string header;
  const auto add = [&](std::uint64_t number) { header += bytes_of(number); };
  add(kListMagic);
  add(0);
  add(params.size());
  for (const Param& param : params) {
    add(param.name.size());
    header += param.name;
  }
  add(params.size());
  write(header);
  for (const Param& param : params) {
    header =
        bytes_of(RecordHeader{.rank = static_cast<std::uint32_t>(param.shape.size()), .type = param.type});
    for (const std::int64_t size : param.shape) add(size);
    add(param.data.size());
    write(header);
    write(param.data);
  }
}

}  // namespace sluice::tvm
