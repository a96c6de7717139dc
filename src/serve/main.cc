// The program that `strop serve` turns into. Its one argument is the options, as JSON.
// `strop bench --url` turns into it too, with its own arguments.

#include <absl/synchronization/mutex.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "base/cancel.h"
#include "base/text.h"
#include "plugins/plugins.h"
#include "serve/client/command.h"
#include "serve/grpc/front_end.h"
#include "serve/http/front_end.h"
#include "serve/server.h"

namespace strop::serve {
namespace {

/// Blocks them in every thread that starts later, so that they wait for `sigwait`.
sigset_t block_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, each);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  return signals;
}

bool is_asked_to_stop() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1;
}

/// The usual soft limit of 1024 files is below the limit on connections.
void allow_many_files() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// Not `fmt::print`, which would throw once nobody reads.
void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

void serve(const ServerOptions& options) {
  const sigset_t signals = block_signals();
  allow_many_files();
  for (const std::string& plugin : options.plugins) load_plugin(plugin);
  Server server(options);

  // They listen while the models load, so that the server is live before it is ready.
  std::vector<std::unique_ptr<FrontEnd>> front_ends;
  front_ends.push_back(listen_http(server));
  if (options.grpc_port >= 0) front_ends.push_back(listen_grpc(server));
  for (const auto& front_end : front_ends) say("listening on " + front_end->url());

  std::exception_ptr failure;
  try {
    const CancelScope cancel(is_asked_to_stop);
    server.load_all();
    say("ready");
    for (int received = 0; sigwait(&signals, &received) == 0 && received == SIGHUP;) server.reload_all();
  } catch (const Cancelled&) {
    // A signal came while the models loaded.
  } catch (...) {
    failure = std::current_exception();
  }

  const Clock::time_point deadline = Clock::now() + duration_of(options.limits.drain_seconds);
  server.begin_drain();
  for (const auto& front_end : front_ends) front_end->begin_drain();
  server.finish_drain(deadline);
  // Requests that were cut short still get a moment to hear of it.
  const Clock::time_point last = std::max(deadline, Clock::now() + std::chrono::seconds(1));
  for (const auto& front_end : front_ends) front_end->finish_drain(last);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace
}  // namespace strop::serve

int main(int argc, char** argv) {
  // Debian builds Abseil with its search for deadlocks on, which gRPC then pays for at every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  try {
    if (argc > 1 && std::string_view(argv[1]) == "bench") return strop::serve::run_bench_command(argc, argv);
    if (argc != 2 || argv[1][0] != '{')
      strop::fail("this program is started by 'strop serve' (see 'strop serve --help')");
    strop::serve::serve(strop::serve::server_options_from(argv[1]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "strop: error: %s\n", strop::printable_lines(error.what()).c_str());
    return 2;
  }
}
