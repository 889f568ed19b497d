#include "engines/cutter.h"

#include "base/text.h"

namespace sluice {

void refuse_unknown_cut(const std::string& tensor, const std::vector<std::string>& known) {
  fail(
      "cannot cut after {}: no node that the outputs need writes it, and `sluice inspect --cuts` lists some "
      "that do; {}",
      quote(tensor), suggest(tensor, known));
}

void require_nodes_on_both_sides(const std::string& tensor, std::size_t before, std::size_t after) {
  if (before > 0 && after > 0) return;
  fail("cannot cut after {}: the stage {} it would be empty; choose another tensor", quote(tensor),
       before == 0 ? "before" : "after");
}

}  // namespace sluice
