#include "formats/tvm/params.h"

#include <algorithm>

#include "tests/fuzz/fuzz.h"

// What is read is written back the same.
void sluice::fuzz::try_input(std::string_view bytes) {
  const auto params = unless_refused([&] { return tvm::parse_params(bytes); });
  if (!params) return;
  std::string written;
  tvm::write_params(*params, [&](std::string_view piece) { written += piece; });
  require(
      std::ranges::equal(*params, tvm::parse_params(written), [](const tvm::Param& a, const tvm::Param& b) {
        return a.name == b.name && a.shape == b.shape && a.data == b.data &&
               tvm::name_of(a.type) == tvm::name_of(b.type);
      }));
}
