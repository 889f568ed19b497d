#include "runtime/weights.h"
#include "tools/cli/commands.h"
#include "tools/cli/report.h"

namespace sluice::cli {

void params_command(const Arguments& arguments) {
  const std::vector<NamedTensor> weights = read_weights(arguments.source);
  if (!arguments.output.empty()) write_weights(arguments.output, weights);
  print_tensors("params", weights, arguments.json);
}

}  // namespace sluice::cli
