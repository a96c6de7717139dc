#pragma once

#include <string>
#include <string_view>

namespace strop {

/// Walks JSON text without building or copying anything, which a trace of a gigabyte calls for. What it skips, it
/// does not validate. ONNX Runtime does not escape node names, so a quote ends a string only before `,:]}`.
class JsonScanner {
 public:
  explicit JsonScanner(std::string_view text) : text_(text) {}

  /// Takes `symbol` if it comes next.
  bool accept(char symbol);
  void expect(char symbol);
  /// Inside an array or an object, moves to the next item, or takes `closer` and returns false.
  bool next(char closer);
  /// A member's name, and the colon after it.
  std::string_view key();
  /// The text of any value. A string comes without its quotes, and with its escapes.
  std::string_view value();

 private:
  char peek();
  std::string_view string();
  [[noreturn]] void fail_here(std::string_view expected) const;

  std::string_view text_;
  size_t at_ = 0;
};

/// Text that is not a valid JSON string is returned as it is.
std::string unescape_json(std::string_view text);

}  // namespace strop
