#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace strop::serve {

/// Reads JSON from left to right without building a tree, so that a tensor's numbers go straight into the tensor and a
/// body takes no memory beyond its own. Faults are `Error`s that give the position.
class JsonReader {
 public:
  explicit JsonReader(std::string_view text) : text_(text) {}

  /// The first character of what comes next, or 0 at the end.
  char peek() {
    while (at_ < text_.size() && is_space(text_[at_])) ++at_;
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  /// Calls `member(key)`, which must read the value.
  template <typename Member>
  void object(const Member& member) {
    for (bool more = open('{', '}'); more; more = proceed('}')) {
      const std::string key = string();
      expect(':');
      member(key);
    }
  }

  /// Calls `item()`, which must read it.
  template <typename Item>
  void array(const Item& item) {
    for (bool more = open('[', ']'); more; more = proceed(']')) item();
  }

  /// Reads a `[` if one comes next. For looking ahead, on a copy.
  bool enter_list() { return accept("["); }
  std::string string();
  /// These also take 0 and 1, a whole number that is written like `1.0`, and Python's `NaN` and `Infinity`.
  bool boolean();
  int64_t integer();
  uint64_t unsigned_integer();
  float single();
  double number();
  /// Reads a `null` if one comes next.
  bool null();
  /// Reads any value, and returns its text.
  std::string_view skip();
  /// Fails if anything is left.
  void finish();

  size_t remaining() const { return text_.size() - at_; }
  [[noreturn]] void expected(std::string_view what);

 private:
  static bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

  void expect(char c);
  bool accept(std::string_view word);
  /// These two return whether an item follows.
  bool open(char opening, char closing);
  bool proceed(char closing);
  template <typename T>
  bool try_number(T& value);
  template <typename T>
  T whole_number();

  std::string_view text_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace strop::serve
