#include "serve/http/json_reader.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "serve/options.h"

namespace strop::serve {

void JsonReader::expected(std::string_view what) {
  peek();
  if (remaining() == 0) fail("the JSON ends where {} should be", what);
  fail("expected {} at byte {} of the JSON, but got '{}'", what, at_, text_.substr(at_, 24));
}

void JsonReader::expect(char c) {
  if (peek() != c) expected(fmt::format("'{}'", c));
  ++at_;
}

bool JsonReader::accept(std::string_view word) {
  if (peek() != word[0] || !text_.substr(at_).starts_with(word)) return false;
  at_ += word.size();
  return true;
}

bool JsonReader::open(char opening, char closing) {
  expect(opening);
  if (++depth_ > Limits::kJsonNesting) fail("the JSON is nested more than {} deep", Limits::kJsonNesting);
  return peek() != closing || proceed(closing);
}

bool JsonReader::proceed(char closing) {
  const char next = peek();
  if (next != ',' && next != closing) expected(fmt::format("',' or '{}'", closing));
  ++at_;
  if (next == closing) --depth_;
  return next == ',';
}

std::string JsonReader::string() {
  if (peek() != '"') expected("a string");
  bool plain = true;
  size_t end = at_ + 1;
  for (; end < text_.size() && text_[end] != '"'; ++end) {
    plain &= text_[end] >= ' ' && text_[end] <= '~' && text_[end] != '\\';
    if (text_[end] == '\\') ++end;
  }
  if (end >= text_.size()) expected("a string that ends");
  const std::string_view quoted = text_.substr(at_, end + 1 - at_);
  if (plain) {
    at_ = end + 1;
    return std::string(quoted.substr(1, quoted.size() - 2));
  }
  nlohmann::json parsed = nlohmann::json::parse(quoted, nullptr, false);
  if (!parsed.is_string()) expected("a string in UTF-8, with valid escapes");
  at_ = end + 1;
  return std::move(parsed.get_ref<std::string&>());
}

template <typename T>
bool JsonReader::try_number(T& value) {
  peek();
  const char* last = text_.data() + text_.size();
  const auto [end, error] = std::from_chars(text_.data() + at_, last, value);
  if (error != std::errc() || (end != last && (*end == '.' || *end == 'e' || *end == 'E'))) return false;
  at_ = end - text_.data();
  return true;
}

template <typename T>
T JsonReader::whole_number() {
  constexpr double kLargestExact = 0x1p53;
  if (T value = 0; try_number(value)) return value;
  const size_t start = at_;
  if (double value = 0; try_number(value) && value == std::trunc(value) && std::abs(value) < kLargestExact &&
                        (value >= 0 || std::is_signed_v<T>)) {
    return static_cast<T>(value);
  }
  at_ = start;
  expected("a whole number in range");
}

int64_t JsonReader::integer() { return whole_number<int64_t>(); }
uint64_t JsonReader::unsigned_integer() { return whole_number<uint64_t>(); }

double JsonReader::number() {
  double value = 0;
  if (!try_number(value)) expected("a number in range");
  return value;
}

float JsonReader::single() {
  if (float value = 0; try_number(value)) return value;
  const size_t start = at_;
  if (const double value = number(); std::abs(value) < 1) return static_cast<float>(value);  // It underflows.
  at_ = start;
  expected("a number in the range of FP32");
}

bool JsonReader::boolean() {
  if (accept("true") || accept("1")) return true;
  if (accept("false") || accept("0")) return false;
  expected("true or false");
}

bool JsonReader::null() { return accept("null"); }

std::string_view JsonReader::skip() {
  const char first = peek();
  const size_t start = at_;
  if (first == '{') {
    object([&](const std::string&) { skip(); });
  } else if (first == '[') {
    array([&] { skip(); });
  } else if (first == '"') {
    string();
  } else if (double value = 0; !null() && !accept("true") && !accept("false") && !try_number(value)) {
    expected("a value");
  }
  return text_.substr(start, at_ - start);
}

void JsonReader::finish() {
  peek();
  if (remaining() > 0) expected("nothing more");
}

}  // namespace strop::serve
