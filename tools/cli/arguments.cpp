#include "tools/cli/arguments.h"

#include <algorithm>

#include "core/files.h"
#include "core/quantities.h"
#include "core/text.h"
#include "numpy/npy.h"
#include "numpy/npz.h"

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

std::optional<LinkChoice> link_choice(const Arguments& arguments) {
  if (arguments.link.empty()) return std::nullopt;
  return parse_flag("--link", [&] { return parse_link_choice(arguments.link); });
}

Source open_given_source(const Arguments& arguments) {
  const std::optional<LinkChoice> link = link_choice(arguments);
  Source source = open_source(arguments.source);
  source.pipeline.link = link.value_or(source.pipeline.link);
  return source;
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
