#include "serve/client/http_connection.h"

#include <algorithm>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <charconv>

#include "base/trace.h"
#include "measure/workload.h"

namespace strop::serve {
namespace {

namespace http = boost::beast::http;
using Parser = http::response_parser<http::string_body>;

constexpr uint64_t kLongestAnswer = uint64_t{1} << 31;

void read_answer(Socket& socket, std::span<char> buffer, Parser& parser, int64_t start_ns, double timeout_seconds) {
  for (size_t held = 0; !parser.is_done();) {
    if (seconds_since(start_ns) > timeout_seconds) fail("no answer within {} s", timeout_seconds);
    if (held == buffer.size()) fail("the answer has a line that is too long");
    const size_t count = socket.receive(buffer.subspan(held));
    boost::beast::error_code error;
    if (count == 0) {
      if (parser.got_some()) parser.put_eof(error);
      if (error || !parser.got_some()) fail("the server closed the connection before it had answered");
      return;
    }
    held += count;
    const size_t used = parser.put(boost::asio::buffer(buffer.data(), held), error);
    if (error && error != http::error::need_more) fail("the answer is not HTTP/1: {}", error.message());
    std::copy(buffer.data() + used, buffer.data() + held, buffer.data());
    held -= used;
  }
}

}  // namespace

void HttpConnection::open() {
  if (socket_ && is_used_ && socket_->has_input()) socket_.reset();
  if (socket_) return;
  is_used_ = false;
  socket_.emplace(destination_);
}

HttpAnswer HttpConnection::exchange(std::string_view request) {
  open();
  is_used_ = true;
  Parser parser;
  parser.eager(true);
  parser.body_limit(kLongestAnswer);
  const int64_t start = now_ns();
  bool sent = false;
  try {
    sent = socket_->send(request);
    read_answer(*socket_, buffer_, parser, start, destination_.timeout_seconds);
  } catch (const Error&) {
    socket_.reset();
    throw;
  }
  const double seconds = seconds_since(start);
  if (!sent || !parser.keep_alive()) socket_.reset();

  HttpAnswer answer{.status = parser.get().result_int(), .body = std::move(parser.get().body()), .seconds = seconds};
  answer.json_bytes = answer.body.size();
  const auto length = parser.get()[kJsonLengthHeader];
  std::from_chars(length.data(), length.data() + length.size(), answer.json_bytes);
  if (answer.json_bytes > answer.body.size()) fail("the answer's {} is beyond its end", kJsonLengthHeader);
  return answer;
}

}  // namespace strop::serve
