#include "report/html.h"

namespace strop {
namespace {

constexpr char kPage[] =
#include "report_page.inc"
    ;
constexpr std::string_view kPlaceholder = "{{report}}";

}  // namespace

std::string to_html(std::string_view json) {
  // JSON has a `<` only inside a string, and without one no name can end the element that holds it.
  std::string data;
  for (const char c : json) {
    if (c == '<') {
      data += "\\u003c";
    } else {
      data += c;
    }
  }
  std::string page = kPage;
  return page.replace(page.find(kPlaceholder), kPlaceholder.size(), data);
}

}  // namespace strop
