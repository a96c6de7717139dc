#include "serve/http/front_end.h"

#include <poll.h>

#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <list>
#include <thread>

#include "base/limits.h"
#include "base/log.h"
#include "serve/http/connection.h"

namespace strop::serve {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

// With the executor's own type, no operation goes through a polymorphic one.
using Socket = asio::basic_stream_socket<tcp, asio::io_context::executor_type>;

// Time limits are checked for all connections together, which spares each request a timer's system calls.
constexpr Clock::duration kTick = 200ms;
// Connections over the limit that are kept just long enough to be told so.
constexpr int kSurplus = 128;

class SocketStream : public Stream {
 public:
  SocketStream(Socket socket, asio::ssl::context* tls, asio::thread_pool& background)
      : socket_(std::move(socket)), descriptor_(socket_.native_handle()), background_(background) {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  void read_some(std::span<char> into, Callback done) override {
    const auto buffer = asio::buffer(into.data(), into.size());
    if (!tls_) return socket_.async_read_some(buffer, Completion{std::move(done)});
    if (std::exchange(greeted_, true)) return tls_->async_read_some(buffer, Completion{std::move(done)});
    tls_->async_handshake(asio::ssl::stream_base::server, [this, into, done = std::move(done)](error_code error) {
      error ? done(0) : read_some(into, done);
    });
  }

  void write(std::span<const std::string_view> parts, Callback done) override {
    std::vector<asio::const_buffer> buffers;
    for (const std::string_view part : parts) buffers.emplace_back(part.data(), part.size());
    // By default, Asio hands the socket 64 kB at a time.
    const auto at_once = [](const error_code& error, size_t) { return error ? size_t{0} : size_t{1} << 30; };
    if (tls_) return asio::async_write(*tls_, buffers, at_once, Completion{std::move(done)});
    asio::async_write(socket_, buffers, at_once, Completion{std::move(done)});
  }

  void stop_sending() override { ::shutdown(descriptor_, SHUT_WR); }

  void close() override {
    error_code ignored;
    socket_.close(ignored);
  }

  bool has_input() override {
    error_code ignored;
    return socket_.available(ignored) > 0;
  }

  bool peer_has_closed() const override {
    pollfd watched = {descriptor_, POLLRDHUP, 0};
    return ::poll(&watched, 1, 0) > 0;
  }

  void on_own_thread(std::function<void()> task) override { asio::dispatch(socket_.get_executor(), std::move(task)); }
  void in_background(std::function<void()> task) override { asio::post(background_, std::move(task)); }

 private:
  struct Completion {
    void operator()(const error_code& error, size_t count) const { done(error ? 0 : count); }
    Callback done;
  };

  Socket socket_;
  const int descriptor_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  bool greeted_ = false;
  asio::thread_pool& background_;
};

/// A thread, and the connections that it alone touches.
struct Loop {
  Loop() {
    tick();
    thread = std::thread([this] { run(); });
  }

  ~Loop() { stop(); }

  void stop() {
    context.stop();
    if (thread.joinable()) thread.join();
  }

  void run() {
    while (!context.stopped()) {
      try {
        context.run();
      } catch (const std::exception& error) {
        log(LogLevel::kError, "a connection failed: {}", error.what());
      }
    }
  }

  /// `action` may close the connection, which takes it off the list.
  void for_each(const std::function<void(Connection&)>& action) {
    for (auto next = connections.begin(); next != connections.end();) action(**next++);
  }

  void tick() {
    timer.expires_after(kTick);
    timer.async_wait([this](error_code) {
      tick();
      for_each([now = Clock::now()](Connection& connection) { connection.check_time(now); });
    });
  }

  asio::io_context context{1};
  asio::steady_timer timer{context};
  std::list<std::shared_ptr<Connection>> connections;
  bool draining = false;
  std::thread thread;
};

std::optional<asio::ssl::context> make_tls(const ServerOptions& options) {
  if (options.tls_certificate.empty()) return std::nullopt;
  asio::ssl::context tls(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  // OpenSSL would ask the terminal for the pass phrase of an encrypted key.
  SSL_CTX_set_default_passwd_cb(tls.native_handle(), [](char*, int, int, void*) { return -1; });
  error_code error;
  tls.use_certificate_chain_file(options.tls_certificate, error);
  if (error) fail("'{}' is not a certificate in PEM form: {}", options.tls_certificate, error.message());
  tls.use_private_key_file(options.tls_key, asio::ssl::context::pem, error);
  if (error || SSL_CTX_check_private_key(tls.native_handle()) != 1)
    fail("'{}' is not the certificate's private key, in PEM form and without a pass phrase", options.tls_key);
  return tls;
}

class HttpFrontEnd : public FrontEnd {
 public:
  explicit HttpFrontEnd(Server& server)
      : server_(server),
        router_(server),
        tls_(make_tls(server.options())),
        loops_(std::clamp(available_cores() / 4, 1, 8)),
        background_(std::clamp(available_cores(), 1, 8)),
        acceptor_(loops_[0].context),
        pause_(loops_[0].context) {
    const ServerOptions& options = server.options();
    try {
      const tcp::endpoint endpoint = *tcp::resolver(loops_[0].context)
                                          .resolve(options.host, std::to_string(options.port), tcp::resolver::passive)
                                          .begin();
      acceptor_ = tcp::acceptor(loops_[0].context, endpoint);
    } catch (const boost::system::system_error& error) {
      fail("cannot listen on port {} of {}: {}", options.port, options.host, error.code().message());
    }
    const tcp::endpoint bound = acceptor_.local_endpoint();
    const std::string address = bound.address().to_string();
    url_ = fmt::format("{}://{}:{}", tls_ ? "https" : "http", bound.address().is_v6() ? "[" + address + "]" : address,
                       bound.port());
    if (!bound.address().is_loopback() && !(server.needs_token() && tls_)) {
      log(LogLevel::kWarning, "other machines can reach {}, and {}", url_,
          server.needs_token() ? "without TLS the token travels in the clear" : "it asks for no token");
    }
    asio::post(loops_[0].context, [this] { accept(); });
  }

  ~HttpFrontEnd() override {
    background_.join();
    for (Loop& loop : loops_) loop.stop();
    for (Loop& loop : loops_) loop.for_each([](Connection& connection) { connection.close(); });
  }

  std::string url() const override { return url_; }

  void begin_drain() override {
    asio::post(loops_[0].context, [this] {
      acceptor_.close();
      for (Loop& loop : loops_) {
        asio::post(loop.context, [&loop] {
          loop.draining = true;
          loop.for_each([](Connection& connection) { connection.drain(); });
        });
      }
    });
  }

  void finish_drain(Clock::time_point deadline) override {
    while (router_.connections > 0 && Clock::now() < deadline) std::this_thread::sleep_for(5ms);
    for (Loop& loop : loops_) loop.stop();
  }

 private:
  void accept() {
    if (!acceptor_.is_open()) return;
    // Further clients wait in the kernel's queue, since closing on them would lose their requests.
    if (router_.connections - kSurplus >= server_.options().limits.connections) return accept_after(1ms);
    Loop& loop = loops_[accepted_++ % loops_.size()];
    acceptor_.async_accept(loop.context, [this, &loop](error_code error, Socket socket) {
      // It is out of files, most likely, and trying again at once would spin.
      if (error) return accept_after(20ms);
      const bool surplus = router_.connections++ >= server_.options().limits.connections;
      accept();
      asio::dispatch(loop.context, [this, &loop, surplus, socket = std::move(socket)]() mutable {
        adopt(loop, std::move(socket), surplus);
      });
    });
  }

  void accept_after(Clock::duration pause) {
    pause_.expires_after(pause);
    pause_.async_wait([this](error_code) { accept(); });
  }

  void adopt(Loop& loop, Socket socket, bool surplus) {
    auto stream = std::make_unique<SocketStream>(std::move(socket), tls_ ? &*tls_ : nullptr, background_);
    std::list<std::shared_ptr<Connection>> made(1);
    const auto place = made.begin();
    *place = make_connection(std::move(stream), server_, router_, [this, &loop, place] {
      loop.connections.erase(place);
      --router_.connections;
    });
    loop.connections.splice(loop.connections.end(), made);
    (*place)->start(surplus);
    if (loop.draining) (*place)->drain();
  }

  Server& server_;
  Router router_;
  std::optional<asio::ssl::context> tls_;
  std::vector<Loop> loops_;
  asio::thread_pool background_;
  tcp::acceptor acceptor_;
  asio::steady_timer pause_;
  size_t accepted_ = 0;
  std::string url_;
};

}  // namespace

std::unique_ptr<FrontEnd> listen_http(Server& server) { return std::make_unique<HttpFrontEnd>(server); }

}  // namespace strop::serve
