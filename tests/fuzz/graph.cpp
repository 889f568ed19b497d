#include "formats/tvm/graph.h"

#include "tests/fuzz/fuzz.h"

// What is read can be planned and written, and reads back the same.
void sluice::fuzz::try_input(std::string_view bytes) {
  const auto graph = unless_refused([&] { return tvm::parse_graph(bytes); });
  if (!graph) return;
  const std::string written = tvm::format_graph(*graph);
  require(tvm::format_graph(tvm::parse_graph(written)) == written);
}
