#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "daemon/daemon.h"
#include "deployment/deploy.h"

namespace sluice::cli {

void check_command(const Arguments& arguments) {
  std::string_view kind = "daemon";
  std::string contents;
  if (is_daemon_file(arguments.source)) {
    const DaemonConfig config = read_daemon_file(arguments.source);
    check_models(config);
    contents = count_of(config.models.size(), "model");
  } else {
    const OpenedModel model(model_config(arguments));
    const Source& source = model.source();
    if (const auto outage = deploy(model.config(), model.plan()).runner().outage())
      fail("{}: {}", arguments.source, *outage);
    kind = name_of(source.kind);
    contents = count_of(source.pipeline.stages.size(), "stage");
  }
  if (arguments.json) {
    print_json({{"file", arguments.source}, {"kind", kind}, {"valid", true}});
  } else {
    fmt::println("{} is valid: {}", printable(arguments.source), contents);
  }
}

}  // namespace sluice::cli
