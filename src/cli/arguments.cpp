#include "cli/arguments.h"

#include <algorithm>
#include <iostream>

#include "base/files.h"
#include "base/quantities.h"
#include "base/text.h"
#include "pipeline/bundle.h"
#include "server/access.h"
#include "server/http/tls.h"
#include "server/servable.h"
#include "tensor/npy.h"
#include "tensor/npz.h"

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

// Kept, since a reload asks again.
const std::string& standard_input() {
  static const std::string text(std::istreambuf_iterator<char>(std::cin), {});
  if (text.empty()) fail("the standard input holds no pipeline file");
  return text;
}

std::map<std::string, Shape> shapes_of(const Arguments& arguments) {
  std::map<std::string, Shape> shapes;
  for (const std::string& shape : arguments.shapes) {
    const std::size_t equals = shape.rfind('=');
    if (equals == std::string::npos) {
      fail(ErrorCode::kUsage, "--shape: write NAME=1x3x224x224, not {}", quote(shape));
    }
    shapes[shape.substr(0, equals)] =
        parse_flag("--shape", [&] { return parse_shape(shape.substr(equals + 1)); });
  }
  return shapes;
}

}  // namespace

SourceOptions source_options(const Arguments& arguments) {
  SourceOptions options{.stage = arguments.stage,
                        .operators = {arguments.operators.begin(), arguments.operators.end()},
                        .shapes = shapes_of(arguments)};
  if (arguments.source == "-") options.text = standard_input();
  for (const std::string& state : arguments.states) {
    const std::size_t equals = state.find('=');
    if (equals == std::string::npos ||
        !options.state.emplace(state.substr(0, equals), state.substr(equals + 1)).second)
      fail(ErrorCode::kUsage, "--state: write INPUT=OUTPUT, once for each input, not {}", quote(state));
  }
  read_flag("--link", arguments.link, options.link, parse_link_choice);
  read_flag("--precision", arguments.precision, options.compute.precision, parse_precision);
  options.compute.engine = lower_case(trim(arguments.engine));
  options.compute.flush_underflow = arguments.flush_underflow;
  RemoteOptions& remote = options.remote;
  if (!arguments.remote_token_file.empty()) remote.token = read_tokens(arguments.remote_token_file).front();
  if (!arguments.remote_ca_file.empty())
    remote.trusted_certificates = read_certificates(arguments.remote_ca_file);
  read_flag("--remote-timeout", arguments.remote_timeout, remote.timeout, parse_time_limit);
  remote.plaintext_token |= arguments.plaintext_token;
  remote.in_flight = arguments.remote_in_flight.value_or(remote.in_flight);
  return options;
}

std::string model_name(const Arguments& arguments) {
  std::filesystem::path path = std::filesystem::absolute(arguments.source).lexically_normal();
  if (!path.has_filename() || path.filename() == kBundleManifest) path = path.parent_path();
  std::string name = std::filesystem::is_directory(path) ? path.filename() : path.stem();
  name = nearest_model_name(name);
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
  read_flag("--tolerance", arguments.tolerance, options.tolerance, parse_tolerance);
  options.samples = arguments.samples;
  read_flag("--max-latency", arguments.max_latency, options.max_latency, parse_time_limit);
  read_flag("--bandwidth", arguments.bandwidth, options.bytes_per_second, parse_bandwidth);
  read_flag("--delay", arguments.delay, options.delay, parse_duration);
  options.memory = {.sequences = arguments.max_sequences.value_or(1), .context = arguments.context};
  for (const std::string& setting : arguments.memories)
    parse_flag("--memory", [&] { options.memory.set(setting); });
  for (const std::string& device : arguments.devices) {
    options.devices.push_back(parse_flag("--device", [&] { return Device::parse(device); }));
  }
  options.sample.shapes = shapes_of(arguments);
  for (const std::string& input : arguments.inputs) {
    std::ranges::move(read_input(input), std::back_inserter(options.sample.tensors));
  }
  return options;
}

ModelConfig model_config(const Arguments& arguments) {
  ModelConfig config{.source = arguments.source,
                     .partition = partition_options(arguments),
                     .opening = source_options(arguments),
                     .max_batch = 1,
                     .warms_up = false};
  if (arguments.max_sequences) config.sequences = {*arguments.max_sequences};
  read_flag("--site", arguments.site, config.inline_budget, parse_site);
  for (const std::string_view range : arguments.ranges) {
    const std::size_t equals = range.rfind('=');
    const std::vector<std::string_view> ends = split(range.substr(equals + 1), ':');
    if (equals == std::string::npos || ends.size() != 2)
      fail(ErrorCode::kUsage, "--range: write NAME=LEAST:MOST, not {}", quote(range));
    config.limits.ranges[std::string(range.substr(0, equals))] =
        parse_flag("--range", [&] { return ValueRange::parse(ends[0], ends[1]); });
  }
  return config;
}

}  // namespace sluice::cli
