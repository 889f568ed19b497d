#include "profiler/report/page.h"

namespace sluice {
namespace {

constexpr std::string_view kPage =
#include "profiler/report/page.inc"
    ;
constexpr std::string_view kDataMark = "REPORT_DATA";

}  // namespace

std::string format_page(const Json& report) {
  const std::size_t mark = kPage.find(kDataMark);
  std::string page(kPage.substr(0, mark));
  for (const char letter : dump(report)) {  // so that no name can end the script element
    page += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return page.append(kPage.substr(mark + kDataMark.size()));
}

}  // namespace sluice
