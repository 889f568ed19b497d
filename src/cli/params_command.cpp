#include "cli/commands.h"
#include "cli/report.h"
#include "source/weights.h"

namespace sluice::cli {

void params_command(const Arguments& arguments) {
  const std::vector<NamedTensor> weights = read_weights(arguments.source);
  if (!arguments.output.empty()) write_weights(arguments.output, weights);
  print_tensors("params", weights, arguments.json);
}

}  // namespace sluice::cli
