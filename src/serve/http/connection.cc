#include "serve/http/connection.h"

#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <charconv>
#include <cstring>

#include "base/text.h"

namespace strop::serve {
namespace {

namespace http = boost::beast::http;
using boost::beast::iequals;
using namespace std::chrono_literals;

// Reading this much JSON takes a few tenths of a millisecond.
constexpr size_t kLongJson = 64 << 10;
// Closing a socket with unread input resets it, and the client would never see why. This long, input is thrown away.
constexpr Clock::duration kLinger = 2s;

std::string_view view(boost::beast::string_view text) { return {text.data(), text.size()}; }

/// A request's body. It grows as the bytes come, so a length that is only declared holds no memory.
class Body {
 public:
  Body(Server& server, uint64_t most) : server_(server), most_(most) {}

  std::string_view bytes() const { return {data_.get(), size_}; }
  void commit(size_t count) { size_ += count; }

  /// Empty once it has `most` bytes. Refuses if the server has too many in flight.
  std::span<char> space() {
    constexpr size_t kFirst = 64 << 10;
    if (size_ == capacity_ && capacity_ < most_) {
      const size_t capacity = std::min<uint64_t>(most_, std::max(kFirst, 4 * capacity_));
      held_.push_back(server_.reserve(capacity - capacity_));
      auto grown = std::make_unique_for_overwrite<char[]>(capacity);
      std::ranges::copy(bytes(), grown.get());
      data_ = std::move(grown);
      capacity_ = capacity;
    }
    return {data_.get() + size_, capacity_ - size_};
  }

 private:
  Server& server_;
  uint64_t most_;
  std::unique_ptr<char[]> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
  std::vector<Reservation> held_;
};

class HttpConnection : public Connection, public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(std::unique_ptr<Stream> stream, Server& server, Router& router, std::function<void()> closed)
      : stream_(std::move(stream)),
        server_(server),
        limits_(server.options().limits),
        router_(router),
        closed_(std::move(closed)) {}

  void start(bool surplus) override {
    surplus_ = surplus;
    next_request();
    // It has yet to show that it is a client at all.
    allow(limits_.transfer_seconds);
  }

  void check_time(Clock::time_point now) override {
    if (now > deadline_) close();
  }

  void drain() override {
    draining_ = true;
    if (idle_ && !stream_->has_input()) close();
  }

  void close() override {
    if (!closed_) return;
    const auto self = shared_from_this();
    stream_->close();
    std::exchange(closed_, nullptr)();
  }

 private:
  using Step = void (HttpConnection::*)();

  void allow(double seconds) { deadline_ = Clock::now() + duration_of(seconds); }
  std::string_view buffered() const { return {buffer_.data() + begin_, end_ - begin_}; }

  /// A fault in reading a request leaves no way to find the next one.
  void take(Step step) {
    if (!closed_) return;
    try {
      (this->*step)();
    } catch (...) {
      refuse_and_close(error_response(current_failure()));
    }
  }

  void refuse_and_close(HttpResponse response) {
    unread_ = true;
    send(std::move(response));
  }

  void read_more(Step next) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    if (end_ == buffer_.size()) fail("a chunk's header is too long");
    stream_->read_some(std::span(buffer_).subspan(end_), [self = shared_from_this(), next](size_t count) {
      if (count == 0) return self->close();
      self->end_ += count;
      self->take(next);
    });
  }

  void next_request() {
    parser_.emplace();
    parser_->header_limit(Limits::kHeaderBytes);
    parser_->body_limit(std::numeric_limits<uint64_t>::max());
    request_ = {};
    idle_ = true;
    allow(limits_.idle_seconds);
    if (buffered().empty()) return read_more(&HttpConnection::read_header);
    take(&HttpConnection::read_header);
  }

  /// Returns whether the parser needs more bytes than there are.
  bool parse() {
    if (buffered().empty()) return true;
    boost::beast::error_code error;
    begin_ += parser_->put(boost::asio::buffer(buffered().data(), buffered().size()), error);
    if (error == http::error::header_limit)
      refuse(Status::kTooLarge, "the header has over {} bytes", Limits::kHeaderBytes);
    if (error && error != http::error::need_more && error != http::error::need_buffer)
      fail("the request is not valid HTTP/1.1: {}", error.message());
    return error == http::error::need_more;
  }

  void read_header() {
    if (std::exchange(idle_, false)) allow(limits_.transfer_seconds);
    header_bytes_ += buffered().size();
    parse();
    header_bytes_ -= buffered().size();
    // The parser counts only what it has not yet consumed.
    if (header_bytes_ + (parser_->is_header_done() ? 0 : buffered().size() + 1) > Limits::kHeaderBytes)
      refuse(Status::kTooLarge, "the header has over {} bytes", Limits::kHeaderBytes);
    if (!parser_->is_header_done()) return read_more(&HttpConnection::read_header);
    header_bytes_ = 0;
    begin_body(copy_header());
  }

  /// Returns whether the client waits for leave to send the body.
  bool copy_header() {
    const auto& header = parser_->get();
    request_.method = view(header.method_string());
    request_.target = view(header.target());
    keep_alive_ = parser_->keep_alive();
    bool waits = false;
    for (const auto& field : header) {
      const std::string_view value = view(field.value());
      if (field.name() == http::field::authorization) request_.authorization = value;
      if (field.name() == http::field::origin) request_.from_browser = true;
      if (field.name() == http::field::expect) waits = iequals(field.value(), "100-continue") && header.version() > 10;
      if ((field.name() == http::field::transfer_encoding &&
           !(parser_->chunked() && iequals(field.value(), "chunked"))) ||
          (field.name() == http::field::content_encoding && !iequals(field.value(), "identity"))) {
        refuse(Status::kUnsupported, "the encoding '{:.40}' is not supported: send the body as it is", value);
      }
      if (iequals(field.name_string(), {kJsonLengthHeader.data(), kJsonLengthHeader.size()})) {
        const auto [end, error] =
            std::from_chars(value.data(), value.data() + value.size(), request_.json_bytes.emplace());
        if (error != std::errc() || end != value.data() + value.size()) fail("{} must be a number", kJsonLengthHeader);
      }
    }
    return waits;
  }

  void check_size(uint64_t bytes) const {
    if (bytes > limits_.body_bytes) {
      refuse(Status::kTooLarge, "the body is over the limit of {}, which --max-body sets",
             format_bytes(static_cast<double>(limits_.body_bytes)));
    }
  }

  void begin_body(bool waits) {
    if (surplus_)
      refuse(Status::kUnavailable, "the server is overloaded: it has {}", plural(limits_.connections, "connection"));
    left_ = parser_->content_length().value_or(0);
    check_size(left_);
    std::variant<Route, HttpResponse> admitted = router_.admit(request_);
    try {
      if (left_ > 0 && std::holds_alternative<Route>(admitted)) server_.reserve(left_);
    } catch (const Refusal&) {
      admitted = error_response(current_failure());
    }
    if (auto* refusal = std::get_if<HttpResponse>(&admitted)) {
      if (waits || parser_->chunked()) return refuse_and_close(std::move(*refusal));
      response_ = std::move(*refusal);
      return skip_body();
    }
    route_ = std::get<Route>(std::move(admitted));
    // One byte more shows that a body in chunks is too long.
    body_ = std::make_shared<Body>(server_, parser_->chunked() ? limits_.body_bytes + 1 : left_);
    const Step read = parser_->chunked() ? &HttpConnection::read_chunks : &HttpConnection::read_body;
    if (!waits) return (this->*read)();
    static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    stream_->write({&kContinue, 1},
                   [self = shared_from_this(), read](size_t count) { count > 0 ? self->take(read) : self->close(); });
  }

  /// Keeps the connection of a request that is refused, since an overloaded server is not helped by new ones.
  void skip_body() {
    const size_t count = std::min<uint64_t>(left_, buffered().size());
    begin_ += count;
    left_ -= count;
    if (left_ > 0) return read_more(&HttpConnection::skip_body);
    send(std::move(response_));
  }

  /// A body of known length needs no parser, and goes from the socket straight to where it stays.
  void read_body() {
    while (left_ > 0) {
      std::span<char> space;
      try {
        space = body_->space();
      } catch (const Refusal&) {
        body_.reset();
        response_ = error_response(current_failure());
        return skip_body();
      }
      if (buffered().empty()) {
        return stream_->read_some(space, [self = shared_from_this()](size_t count) {
          if (count == 0) return self->close();
          self->body_->commit(count);
          self->left_ -= count;
          self->take(&HttpConnection::read_body);
        });
      }
      const size_t count = buffered().copy(space.data(), space.size());
      body_->commit(count);
      begin_ += count;
      left_ -= count;
    }
    dispatch();
  }

  void read_chunks() {
    while (!parser_->is_done()) {
      const std::span<char> space = body_->space();
      auto& target = parser_->get().body();
      target.data = space.data();
      target.size = space.size();
      const bool starved = parse();
      body_->commit(space.size() - target.size);
      check_size(body_->bytes().size());
      if (starved) return read_more(&HttpConnection::read_chunks);
    }
    dispatch();
  }

  void dispatch() {
    deadline_ = Clock::time_point::max();  // The queue has its own limit.
    auto handle = [self = shared_from_this()] {
      HttpRequest request = self->request_;
      request.body = self->body_->bytes();
      request.body_owner = std::move(self->body_);
      request.abandoned = [stream = self->stream_.get()] { return stream->peer_has_closed(); };
      self->router_.handle(Route(self->route_), std::move(request), [self](HttpResponse response) {
        self->response_ = std::move(response);
        self->stream_->on_own_thread([self] { self->send(std::move(self->response_)); });
      });
    };
    if (request_.json_bytes.value_or(body_->bytes().size()) > kLongJson) return stream_->in_background(handle);
    handle();
  }

  void send(HttpResponse response) {
    if (!closed_) return;
    body_.reset();
    response_ = std::move(response);
    router_.count_response(response_.code);
    parts_.assign({{}, response_.body});
    for (const Tensor& tensor : response_.tensors)
      parts_.emplace_back(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
    size_t length = 0;
    for (const std::string_view part : parts_) length += part.size();
    if (request_.method == "HEAD") parts_.resize(1);
    keep_alive_ &= !unread_ && !draining_;
    parts_[0] = head_ =
        fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n{}\r\n",
                    response_.code, view(http::obsolete_reason(http::int_to_status(response_.code))),
                    response_.content_type, length, keep_alive_ ? "keep-alive" : "close", response_.headers);
    allow(limits_.transfer_seconds);
    stream_->write(parts_, [self = shared_from_this(), held = server_.charge(length)](size_t count) mutable {
      held.reset();
      count > 0 ? self->take(&HttpConnection::sent) : self->close();
    });
  }

  void sent() {
    const HttpResponse freed = std::move(response_);
    if (keep_alive_ && !draining_) return next_request();
    if (!unread_ && !stream_->has_input()) return close();
    stream_->stop_sending();
    deadline_ = Clock::now() + kLinger;
    linger();
  }

  void linger() {
    begin_ = end_ = 0;
    read_more(&HttpConnection::linger);
  }

  std::unique_ptr<Stream> stream_;
  Server& server_;
  const Limits& limits_;
  Router& router_;
  /// Null once it is closed.
  std::function<void()> closed_;
  Clock::time_point deadline_;
  bool surplus_ = false;
  bool draining_ = false;
  bool idle_ = true;
  bool keep_alive_ = false;
  /// The client may still be sending a request that was refused.
  bool unread_ = false;

  std::array<char, Limits::kHeaderBytes> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  std::optional<http::request_parser<http::buffer_body>> parser_;
  size_t header_bytes_ = 0;
  /// Of a body whose length is known.
  uint64_t left_ = 0;
  HttpRequest request_;
  Route route_;
  std::shared_ptr<Body> body_;

  HttpResponse response_;
  std::string head_;
  std::vector<std::string_view> parts_;
};

}  // namespace

std::shared_ptr<Connection> make_connection(std::unique_ptr<Stream> stream, Server& server, Router& router,
                                            std::function<void()> closed) {
  return std::make_shared<HttpConnection>(std::move(stream), server, router, std::move(closed));
}

}  // namespace strop::serve
