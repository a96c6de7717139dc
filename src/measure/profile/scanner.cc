#include "measure/profile/scanner.h"

#include "base/error.h"

namespace strop {
namespace {

bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }
bool is_delimiter(char c) { return c == ',' || c == ':' || c == ']' || c == '}'; }

}  // namespace

void JsonScanner::fail_here(std::string_view expected) const {
  if (at_ >= text_.size()) fail("it ends too soon");
  fail("expected {} at byte {}", expected, at_);
}

char JsonScanner::peek() {
  while (at_ < text_.size() && is_space(text_[at_])) ++at_;
  if (at_ >= text_.size()) fail_here("more");
  return text_[at_];
}

bool JsonScanner::accept(char symbol) {
  if (peek() != symbol) return false;
  ++at_;
  return true;
}

void JsonScanner::expect(char symbol) {
  if (!accept(symbol)) fail_here(fmt::format("'{}'", symbol));
}

bool JsonScanner::next(char closer) {
  accept(',');
  return !accept(closer);
}

std::string_view JsonScanner::string() {
  expect('"');
  const size_t start = at_;
  while (at_ < text_.size()) {
    const char c = text_[at_++];
    if (c == '\\') ++at_;
    if (c != '"') continue;
    const size_t end = at_ - 1;
    if (is_delimiter(peek())) return text_.substr(start, end - start);
  }
  fail_here("a quote");
}

std::string_view JsonScanner::key() {
  const std::string_view name = string();
  expect(':');
  return name;
}

std::string_view JsonScanner::value() {
  const char first = peek();
  if (first == '"') return string();
  const size_t start = at_;
  if (first != '[' && first != '{') {
    while (at_ < text_.size() && !is_delimiter(text_[at_]) && !is_space(text_[at_])) ++at_;
    if (at_ == start) fail_here("a value");
    return text_.substr(start, at_ - start);
  }
  size_t depth = 0;
  do {
    const char c = peek();
    if (c == '"') {
      string();
      continue;
    }
    ++at_;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
  } while (depth > 0);
  return text_.substr(start, at_ - start);
}

}  // namespace strop
