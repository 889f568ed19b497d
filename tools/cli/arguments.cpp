#include "tools/cli/arguments.h"

#include <algorithm>

#include "core/files.h"
#include "core/quantities.h"
#include "core/text.h"
#include "numpy/npy.h"
#include "numpy/npz.h"
#include "pipeline/bundle.h"
#include "server/access.h"
#include "server/http/tls.h"
#include "server/served_model.h"

namespace sluice::cli {
namespace {

std::vector<NamedTensor> read_input(const std::string& argument) {
  if (extension_of(argument) == ".npz" &&
      (std::filesystem::exists(argument) || argument.find('=') == std::string::npos)) {
    return read_npz(argument);
  }
  const std::size_t equals = argument.find('=');
  if (equals == std::string::npos) {
    fail(ErrorCode::kUsage, "--input: write NAME=FILE.npy or FILE.npz, not {}", quote(argument));
  }
  return {{argument.substr(0, equals), read_npy(argument.substr(equals + 1))}};
}

}  // namespace

SourceOptions source_options(const Arguments& arguments) {
  SourceOptions options{.stage = arguments.stage};
  if (!arguments.link.empty())
    options.link = parse_flag("--link", [&] { return parse_link_choice(arguments.link); });
  if (!arguments.precision.empty())
    options.precision = parse_flag("--precision", [&] { return parse_precision(arguments.precision); });
  RemoteOptions& remote = options.remote;
  if (!arguments.remote_token_file.empty()) remote.token = read_tokens(arguments.remote_token_file).front();
  if (!arguments.remote_ca_file.empty())
    remote.trusted_certificates = read_certificates(arguments.remote_ca_file);
  if (!arguments.remote_timeout.empty())
    remote.timeout =
        parse_flag("--remote-timeout", [&] { return parse_time_limit(arguments.remote_timeout); });
  remote.in_flight = arguments.remote_in_flight.value_or(remote.in_flight);
  return options;
}

std::string model_name(const Arguments& arguments) {
  std::filesystem::path path = std::filesystem::absolute(arguments.source).lexically_normal();
  if (!path.has_filename() || path.filename() == kBundleManifest) path = path.parent_path();
  std::string name = std::filesystem::is_directory(path) ? path.filename() : path.stem();
  if (!arguments.stage.empty()) name = arguments.stage;
  if (!arguments.name.empty()) name = arguments.name;
  const bool from_stage = arguments.name.empty() && !arguments.stage.empty();
  parse_flag(from_stage ? "--stage needs --name here, and that name after the host's address" : "--name",
             [&] { check_model_name(name); });
  return name;
}

PartitionOptions partition_options(const Arguments& arguments) {
  PartitionOptions options{.stages = arguments.stages,
                           .cuts = arguments.cuts,
                           .max_batch = arguments.max_batch,
                           .replicas = !arguments.no_replicas,
                           .contiguous = arguments.contiguous};
  if (!arguments.max_latency.empty())
    options.max_latency =
        parse_flag("--max-latency", [&] { return parse_time_limit(arguments.max_latency); });
  if (!arguments.bandwidth.empty())
    options.network.bytes_per_second =
        parse_flag("--bandwidth", [&] { return parse_bandwidth(arguments.bandwidth); });
  if (!arguments.delay.empty())
    options.network.delay = parse_flag("--delay", [&] { return parse_duration(arguments.delay); });
  for (const std::string& device : arguments.devices) {
    options.devices.push_back(parse_flag("--device", [&] { return Device::parse(device); }));
  }
  for (const std::string& shape : arguments.shapes) {
    const std::size_t equals = shape.rfind('=');
    if (equals == std::string::npos) {
      fail(ErrorCode::kUsage, "--shape: write NAME=1x3x224x224, not {}", quote(shape));
    }
    options.sample.shapes[shape.substr(0, equals)] =
        parse_flag("--shape", [&] { return parse_shape(shape.substr(equals + 1)); });
  }
  for (const std::string& input : arguments.inputs) {
    std::ranges::move(read_input(input), std::back_inserter(options.sample.tensors));
  }
  return options;
}

}  // namespace sluice::cli
