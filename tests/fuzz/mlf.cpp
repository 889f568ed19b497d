#include "base/text.h"
#include "formats/tvm/mlf_metadata.h"
#include "tests/fuzz/fuzz.h"

// An archive's metadata, header and Relay text, with a zero byte between each two.
void sluice::fuzz::try_input(std::string_view bytes) {
  std::vector<std::string_view> texts = split(bytes, '\0');
  texts.resize(3);
  unless_refused([&] {
    const tvm::AotInterface interface =
        tvm::describe_aot(tvm::parse_mlf_metadata(texts[0], ""), texts[1], texts[2]);
    return tvm::parse_graph(tvm::format_graph(tvm::aot_graph(interface, "main", {}))).nodes.size();
  });
}
