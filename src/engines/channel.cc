#include "engines/channel.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/memory.h"

namespace strop {
namespace {

constexpr std::string_view kMarker = "@strop ";
constexpr size_t kMaxLine = size_t{64} << 20;

}  // namespace

void Channel::send(const Frame& frame) const {
  const std::string line = fmt::format("{}{} {}\n", kMarker, frame.payload.size(), frame.json);
  for (std::string_view rest : {std::string_view(line), std::string_view(frame.payload)}) {
    while (!rest.empty()) rest.remove_prefix(write_(rest));
  }
}

bool Channel::read_more() {
  char buffer[1 << 16];
  const size_t count = read_(buffer, sizeof buffer);
  unread_.append(buffer, count);
  return count > 0;
}

std::optional<Frame> Channel::receive() {
  size_t start = 0;
  while ((start = unread_.find(kMarker)) == std::string::npos) {
    unread_.erase(0, unread_.size() - std::min(unread_.size(), kMarker.size()));
    if (!read_more()) return std::nullopt;
  }
  unread_.erase(0, start + kMarker.size());

  size_t end = 0;
  for (size_t searched = 0; (end = unread_.find('\n', searched)) == std::string::npos;) {
    searched = unread_.size();
    if (searched > kMaxLine) fail("a message's first line does not end");
    if (!read_more()) return std::nullopt;
  }
  size_t size = 0;
  const char* const line = unread_.data();
  const auto [json, problem] = std::from_chars(line, line + end, size);
  if (problem != std::errc()) fail("a message does not start with the size of its payload");
  check_memory(size, 1);
  Frame frame{.json = std::string(json, line + end)};
  unread_.erase(0, end + 1);

  while (unread_.size() < size) {
    if (!read_more()) return std::nullopt;
  }
  frame.payload = std::exchange(unread_, unread_.substr(size));
  frame.payload.resize(size);
  return frame;
}

}  // namespace strop
