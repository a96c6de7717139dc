#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// Text that is safe to show on one line of a terminal. Control characters, marks that reorder text, and bytes that
/// are not UTF-8 become `\xNN`.
std::string printable(std::string_view text);
/// The same for each line of a message.
std::string printable_lines(std::string_view text);

// Three significant digits and a unit.
std::string format_seconds(double seconds);
/// In powers of 1000, such as `45.1 MB`.
std::string format_bytes(double bytes);
/// Such as `8.18 G`, or `8.18 GFLOP` with the unit `FLOP`.
std::string format_count(double count, std::string_view unit = {});
/// Such as `1 node` or `2 nodes`.
std::string plural(size_t count, std::string_view noun);

/// Rows of text in aligned columns. Cells are made `printable`.
class Table {
 public:
  /// `alignment` has a `<` or a `>` for each column.
  explicit Table(std::string_view alignment) : alignment_(alignment) {}

  /// Takes at most one cell for each column.
  void add_row(std::vector<std::string> cells);
  /// Each line starts with `indent` and ends with a newline.
  std::string str(std::string_view indent = "  ") const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace strop
