// gRPC on a completion queue, served by a few threads. The callback API is not used because the threads behind it, in
// the gRPC of Debian 12 and Ubuntu 24.04, sleep for 100 ms after each idle second.

#include "serve/grpc/front_end.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <unordered_set>

#include "base/limits.h"
#include "base/text.h"
#include "io/files.h"
#include "serve/grpc/methods.h"

namespace strop::serve {
namespace {

using namespace std::chrono_literals;

constexpr auto kSweepInterval = 250ms;
// Waking a thread takes tens of microseconds. While events come closer together than this, it stays awake for them.
constexpr auto kAwakeFor = 200us;
// One call alone makes four events in a row.
constexpr int kCloseEvents = 8;
constexpr int kCallsAwaited = 16;
// An error travels as a header, and clients limit those.
constexpr size_t kLongestError = 1024;

grpc::Status to_grpc(const Outcome& outcome) {
  const auto with = [&](grpc::StatusCode code) {
    return grpc::Status(code, printable(std::string_view(outcome.error).substr(0, kLongestError)));
  };
  switch (outcome.status) {
    case Status::kOk:
      return {};
    case Status::kInvalid:
      return with(grpc::INVALID_ARGUMENT);
    case Status::kUnauthenticated:
      return with(grpc::UNAUTHENTICATED);
    case Status::kForbidden:
      return with(grpc::PERMISSION_DENIED);
    case Status::kNotFound:
      return with(grpc::NOT_FOUND);
    case Status::kTooLarge:
      return with(grpc::RESOURCE_EXHAUSTED);
    case Status::kUnsupported:
      return with(grpc::UNIMPLEMENTED);
    case Status::kUnavailable:
      return with(grpc::UNAVAILABLE);
    case Status::kInternal:
      break;
  }
  return with(grpc::INTERNAL);
}

int milliseconds(double seconds) { return static_cast<int>(std::clamp(seconds * 1e3, 1.0, double{INT32_MAX})); }

std::string address_of(const std::string& host, int port) {
  return fmt::format(fmt::runtime(host.find(':') == std::string::npos ? "{}:{}" : "[{}]:{}"), host, port);
}

std::shared_ptr<grpc::ServerCredentials> credentials_of(const ServerOptions& options) {
  if (options.tls_key.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back(
      {std::string(map_file(options.tls_key).view), std::string(map_file(options.tls_certificate).view)});
  return grpc::SslServerCredentials(tls);
}

void set_limits(grpc::ServerBuilder& builder, const Limits& limits) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(std::min<uint64_t>(limits.body_bytes, INT32_MAX)));
  // A message's size is known only once it has arrived. Until then this bounds it, with room for the connections.
  constexpr uint64_t kTransportBytes = 64 << 20;
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(limits.bytes_in_flight + kTransportBytes));
  // gRPC would inflate a message before it checked the size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, static_cast<int>(Limits::kHeaderBytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 2 * std::min(limits.connections, INT32_MAX / 2));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, milliseconds(limits.transfer_seconds));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, milliseconds(limits.idle_seconds));
}

class Call;

/// What the calls of one port share.
struct Port {
  Server& server;
  grpc::AsyncGenericService service;
  std::unique_ptr<grpc::ServerCompletionQueue> queue;

  std::mutex mutex;
  std::condition_variable emptied;
  /// Those under way.
  std::unordered_set<Call*> calls;
  /// Those that are only awaited count too.
  size_t objects = 0;
};

/// One call, from the wait for it to its end, when it deletes itself.
class Call {
 public:
  /// A tag of the queue.
  struct Event {
    Call* call;
    void (Call::*handle)(bool ok);
  };

  static void await(Port& port) {
    {
      const std::scoped_lock lock(port.mutex);
      ++port.objects;
    }
    auto* call = new Call(port);
    call->context_.AsyncNotifyWhenDone(&call->closed_);
    port.service.RequestCall(&call->context_, &call->stream_, port.queue.get(), port.queue.get(), &call->begun_);
  }

  /// Needs the port's mutex.
  void cancel_if_slow(Clock::time_point now) {
    if (now > transfer_deadline_.load()) context_.TryCancel();
  }

 private:
  explicit Call(Port& port) : port_(port) {}

  void on_begun(bool ok) {
    if (!ok) return destroy();  // The server is closing.
    await(port_);
    std::unique_lock lock(port_.mutex);
    port_.calls.insert(this);
    const size_t count = port_.calls.size();
    lock.unlock();
    try {
      method_ = &find_grpc_method(context_.method());
      if (method_->needs_token) port_.server.authorize(header("authorization"));
      if (const size_t most = port_.server.options().limits.connections; count > most) {
        refuse(Status::kUnavailable, "the server has {} calls under way, which is its limit", most);
      }
    } catch (...) {
      return finish({current_failure()});
    }
    start_transfer();
    stream_.Read(&received_, &read_);
  }

  void on_read(bool ok) {
    transfer_deadline_ = Clock::time_point::max();
    try {
      if (!ok) fail("the call has no message");
      reservation_ = port_.server.reserve(received_.Length());
      const auto message = std::make_shared<grpc::Slice>();
      if (!received_.TrySingleSlice(message.get()).ok() && !received_.DumpToSingleSlice(message.get()).ok()) {
        fail("the message cannot be read");
      }
      received_.Clear();
      const GrpcRequest request{.message = {reinterpret_cast<const char*>(message->begin()), message->size()},
                                .owner = message,
                                .deadline = deadline(),
                                .abandoned = [this] { return is_closed_.load(); }};
      method_->run(port_.server, request, [this](GrpcAnswer answer) { finish(std::move(answer)); });
    } catch (...) {
      finish({current_failure()});
    }
  }

  /// Another thread may delete the call before this returns.
  void finish(GrpcAnswer answer) {
    start_transfer();
    if (!answer.outcome.ok()) return stream_.Finish(to_grpc(answer.outcome), &finished_);
    auto* const kept = new GrpcAnswer(std::move(answer));
    const grpc::Slice slice(
        kept->message.data(), kept->message.size(), [](void* sent) { delete static_cast<GrpcAnswer*>(sent); }, kept);
    stream_.WriteAndFinish(grpc::ByteBuffer(&slice, 1), {}, {}, &finished_);
  }

  void on_closed(bool ok) {
    is_closed_ = true;
    on_finished(ok);
  }

  void on_finished(bool /*ok*/) {
    if (--ends_left_ == 0) destroy();
  }

  void destroy() {
    Port& port = port_;
    std::unique_lock lock(port.mutex);
    port.calls.erase(this);
    lock.unlock();
    delete this;
    lock.lock();
    --port.objects;
    if (port.calls.empty()) port.emptied.notify_all();
  }

  void start_transfer() {
    transfer_deadline_ = Clock::now() + 1ms * milliseconds(port_.server.options().limits.transfer_seconds);
  }

  std::string_view header(const char* name) const {
    const auto found = context_.client_metadata().find(name);
    if (found == context_.client_metadata().end()) return {};
    return {found->second.data(), found->second.size()};
  }

  Clock::time_point deadline() const {
    const auto left = context_.deadline() - std::chrono::system_clock::now();
    return left > 24h ? Clock::time_point::max() : Clock::now() + left;
  }

  Port& port_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer received_;
  const GrpcMethod* method_ = nullptr;
  Reservation reservation_;
  std::atomic<Clock::time_point> transfer_deadline_ = Clock::time_point::max();
  std::atomic<bool> is_closed_ = false;
  /// `finished_` and `closed_`, which come in either order.
  std::atomic<int> ends_left_ = 2;
  Event begun_{this, &Call::on_begun};
  Event read_{this, &Call::on_read};
  Event finished_{this, &Call::on_finished};
  Event closed_{this, &Call::on_closed};
};

class GrpcFrontEnd final : public FrontEnd {
 public:
  explicit GrpcFrontEnd(Server& server) : port_{server} {
    const ServerOptions& options = server.options();
    const std::string address = address_of(options.host, options.grpc_port);
    int bound = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, credentials_of(options), &bound);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    set_limits(builder, options.limits);
    builder.RegisterAsyncGenericService(&port_.service);
    port_.queue = builder.AddCompletionQueue();
    grpc_ = builder.BuildAndStart();
    if (!grpc_) fail("cannot listen for gRPC on {}: the port may be in use", address);
    url_ = (options.tls_key.empty() ? "grpc://" : "grpcs://") + address_of(options.host, bound);

    for (int i = 0; i < kCallsAwaited; ++i) Call::await(port_);
    // The threads only move messages, so a few serve many runners.
    for (int i = 0; i < std::clamp(available_cores() / 4, 1, 8); ++i) threads_.emplace_back([this] { poll(); });
  }

  ~GrpcFrontEnd() override {
    begin_drain();
    finish_drain(Clock::now());
  }

  std::string url() const override { return url_; }

  void begin_drain() override {
    if (!shutdown_.valid()) shutdown_ = std::async(std::launch::async, [this] { grpc_->Shutdown(); });
  }

  void finish_drain(Clock::time_point deadline) override {
    if (threads_.empty()) return;
    std::unique_lock lock(port_.mutex);
    port_.emptied.wait_until(lock, deadline, [this] { return port_.calls.empty(); });
    lock.unlock();
    // gRPC would wait for each client to acknowledge the end, which an idle one can take many seconds to do.
    while (shutdown_.wait_for(kSweepInterval) != std::future_status::ready) {
      grpc_server_cancel_all_calls(grpc_->c_server());
    }
    lock.lock();
    port_.emptied.wait(lock, [this] { return port_.objects == 0; });
    lock.unlock();
    port_.queue->Shutdown();
    threads_.clear();
  }

 private:
  void poll() {
    Clock::time_point last_event;
    int close_events = 0;
    for (Clock::time_point next_sweep;;) {
      void* tag = nullptr;
      bool ok = false;
      const bool stays_awake = close_events == kCloseEvents && Clock::now() < last_event + kAwakeFor;
      const auto status = stays_awake
                              ? port_.queue->AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC))
                              : port_.queue->AsyncNext(&tag, &ok, std::chrono::system_clock::now() + kSweepInterval);
      if (status == grpc::CompletionQueue::SHUTDOWN) return;
      if (status == grpc::CompletionQueue::GOT_EVENT) {
        close_events = Clock::now() < last_event + kAwakeFor ? std::min(close_events + 1, kCloseEvents) : 0;
        const Call::Event event = *static_cast<Call::Event*>(tag);
        (event.call->*event.handle)(ok);
        last_event = Clock::now();
      }
      if (const Clock::time_point now = Clock::now(); now >= next_sweep) {
        next_sweep = now + kSweepInterval;
        const std::scoped_lock lock(port_.mutex);
        for (Call* call : port_.calls) call->cancel_if_slow(now);
      }
    }
  }

  Port port_;
  std::unique_ptr<grpc::Server> grpc_;
  std::string url_;
  std::future<void> shutdown_;
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<FrontEnd> listen_grpc(Server& server) { return std::make_unique<GrpcFrontEnd>(server); }

}  // namespace strop::serve
