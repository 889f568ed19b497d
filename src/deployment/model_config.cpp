#include "deployment/model_config.h"

#include "base/text.h"
#include "sites/worker/serialize.h"

namespace sluice {

Clock::duration parse_site(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word != "auto" && word != "worker") fail("{} is not a site; write auto or worker", quote(text));
  return word == "auto" ? kDefaultInlineBudget : Clock::duration();
}

std::string settings_of(ModelConfig config) {
  config.where.reset();
  config.max_batch_where = {};
  return encode(config);
}

}  // namespace sluice
