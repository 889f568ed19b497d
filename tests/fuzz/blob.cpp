#include "formats/tvm/blob.h"

#include "tests/fuzz/fuzz.h"

// Removing the params leaves all else.
void sluice::fuzz::try_input(std::string_view bytes) {
  const auto blob = unless_refused([&] { return tvm::parse_blob(bytes); });
  if (!blob || blob->params.empty()) return;
  const tvm::Blob rest = tvm::parse_blob(blob->without_params);
  require(rest.params.empty() && rest.graph_json == blob->graph_json &&
          rest.device_code.size() == blob->device_code.size());
}
