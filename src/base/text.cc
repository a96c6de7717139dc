#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <initializer_list>

namespace strop {
namespace {

/// The length of the character that starts `text`, or 0 if it is malformed or would act on a terminal.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  // Anything smaller is overlong, or one of the C1 controls.
  constexpr uint32_t kSmallest[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool is_valid = code >= kSmallest[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  const bool moves_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return is_valid && !moves_text ? length : 0;
}

std::string escape(std::string_view text, bool keep_newlines) {
  std::string result;
  while (!text.empty()) {
    const size_t length = keep_newlines && text[0] == '\n' ? 1 : printable_length(text);
    result +=
        length > 0 ? std::string(text.substr(0, length)) : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

/// Each of `prefixes` stands for 1000 times the one before it.
std::string format_scaled(double value, std::initializer_list<std::string_view> prefixes, std::string_view unit) {
  const std::string_view* prefix = prefixes.begin();
  for (; value >= 999.5 && prefix + 1 != prefixes.end(); ++prefix) value /= 1000;
  const bool is_whole = value >= 99.95 || prefix == prefixes.begin();
  const int decimals = is_whole ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f}{}{}{}", value, decimals, prefix->empty() && unit.empty() ? "" : " ", *prefix, unit);
}

/// The columns that `text` takes, which fmt reveals by how much it pads. No character is wider than it has bytes.
size_t display_width(std::string_view text) {
  const size_t padding = fmt::format("{:<{}}", text, text.size()).size() - text.size();
  return text.size() - padding;
}

}  // namespace

std::string printable(std::string_view text) { return escape(text, false); }
std::string printable_lines(std::string_view text) { return escape(text, true); }

std::string format_seconds(double seconds) { return format_scaled(seconds * 1e9, {"n", "u", "m", ""}, "s"); }
std::string format_bytes(double bytes) { return format_count(bytes, "B"); }

std::string format_count(double count, std::string_view unit) {
  return format_scaled(count, {"", "k", "M", "G", "T", "P"}, unit);
}

std::string plural(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void Table::add_row(std::vector<std::string> cells) {
  cells.resize(alignment_.size());
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::str(std::string_view indent) const {
  std::vector<size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      line += (alignment_[i] == '>' ? padding + row[i] : row[i] + padding) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace strop
