#include "formats/tvm/blob.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace sluice::tvm {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

// Returns the part that holds the params.
std::string_view read_factory(ByteReader& reader, Blob& blob) {
  if (blob.graph_json) fail("it holds several models; export each to a library of its own");
  blob.graph_json = reader.string();
  const std::string_view from = reader.rest();
  const auto count = reader.read<std::uint64_t>();
  blob.params = read_records(reader, reader.strings(), count);
  const std::string_view params = from.substr(0, from.size() - reader.rest().size());
  reader.string();  // the module's name
  return params;
}

DeviceCode::Setting parse_launch_tag(std::string_view tag) {
  constexpr std::array<std::string_view, 7> kTags{"blockIdx.x",
                                                  "blockIdx.y",
                                                  "blockIdx.z",
                                                  "threadIdx.x",
                                                  "threadIdx.y",
                                                  "threadIdx.z",
                                                  "tir.use_dyn_shared_memory"};
  const auto* found = std::ranges::find(kTags, tag);
  if (found == kTags.end())
    fail("a kernel has the launch parameter {}, which Sluice does not know", quote(tag));
  return static_cast<DeviceCode::Setting>(found - kTags.begin());
}

void read_device_code(ByteReader& reader, DLDeviceType device_type, Blob& blob) {
  if (!blob.device_code.empty() && blob.device_code.front().device_type != device_type)
    fail("it has kernels for both CUDA and OpenCL; compile it for one of them");
  DeviceCode code{device_type};
  const std::string_view format = reader.string();
  if (device_type == kDLCUDA ? format != "ptx" && format != "cubin" : format != "cl")
    fail("its GPU kernels are in the format {}; compile them to PTX, a cubin or OpenCL source",
         quote(format));
  for (std::size_t kernels = reader.count(kWord); kernels > 0; --kernels) {
    DeviceCode::Kernel& kernel = code.kernels.emplace_back(std::string(reader.string()));
    reader.string();  // its name again
    kernel.arguments.resize(reader.count(sizeof(DLDataType)));
    for (DLDataType& type : kernel.arguments) type = reader.read<DLDataType>();
    for (const std::string_view tag : reader.strings()) kernel.settings.push_back(parse_launch_tag(tag));
  }
  code.image = reader.string();
  blob.device_code.push_back(std::move(code));
}

void require_no_external_constants(ByteReader& reader) {
  const std::vector<std::string_view> names = reader.strings();
  read_records(reader, names, reader.read<std::uint64_t>());
  if (const auto symbols = reader.strings(); !symbols.empty()) {
    fail("{} needs an external back end (BYOC), which Sluice does not run; compile with TVM's own kernels",
         quote(symbols.front()));
  }
  for (std::size_t lists = reader.count(kWord); lists > 0; --lists) reader.strings();
}

// A payload has no length, so nothing after an unknown one can be read.
[[noreturn]] void refuse_module(std::string_view key) {
  constexpr std::string_view kAdvice =
      "build it with relay.build and the graph executor, in TVM v0.19 or older";
  if (key.starts_with("relax.")) fail("it is a Relax program, from post-Relay TVM; {}", kAdvice);
  if (key == "VMExecutable") fail("it is a Relay VM program; {}", kAdvice);
  if (key == "AotExecutorFactory") fail("it was built for TVM's AOT executor; {}", kAdvice);
  fail("it needs TVM's {} module, which Sluice does not run; compile for llvm, cuda or opencl", quote(key));
}

}  // namespace

Blob parse_blob(std::string_view bytes) {
  const std::string_view body = ByteReader(bytes).string();
  ByteReader reader(body);
  Blob blob;
  std::string_view params;
  for (std::size_t entries = reader.count(kWord); entries > 0; --entries) {
    const std::string_view key = reader.string();
    if (key == "GraphExecutorFactory" || key == "GraphRuntimeFactory") {
      params = read_factory(reader, blob);
    } else if (key == "_import_tree") {
      reader.skip_list_of<std::uint64_t>();
      reader.skip_list_of<std::uint64_t>();
    } else if (key == "cuda" || key == "opencl") {
      read_device_code(reader, key == "cuda" ? kDLCUDA : kDLOpenCL, blob);
    } else if (key == "const_loader" || key == "metadata") {
      require_no_external_constants(reader);
    } else if (key != "_lib") {
      refuse_module(key);
    }
  }
  if (!blob.params.empty()) {
    std::string shorter(body.begin(), params.begin());
    shorter.append(2 * kWord, '\0').append(params.end(), body.end());
    blob.without_params = std::string(bytes_of(std::uint64_t{shorter.size()})) + shorter;
  }
  return blob;
}

}  // namespace sluice::tvm
