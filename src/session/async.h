#pragma once

#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <vector>

#include "session/session.h"

namespace strop {

/// How many runs of `session` can go on at once without more busy threads than cores. Only one has its worker threads.
int default_runners(const Session& session);

/// Runs a session in the background, on a fixed set of threads. Runs start in the order in which they were given, and
/// any thread may give one. The session must outlive this.
class AsyncRunner {
 public:
  /// Gets the outputs, or else the `Error` or `Cancelled` that ended the run. It is called on a runner's thread, and
  /// may start other runs, but must not wait for one or destroy the `AsyncRunner`.
  using Callback = std::function<void(std::vector<Tensor> outputs, std::exception_ptr error)>;

  /// 0 takes `default_runners`.
  explicit AsyncRunner(const Session& session, int runners = 0);
  /// Waits for every run to end.
  ~AsyncRunner();

  /// Inputs are as for `Session::run`. Memory that they borrow must stay unchanged until the run ends.
  std::future<std::vector<Tensor>> run_async(std::vector<Tensor> inputs);
  void run_async(std::vector<Tensor> inputs, Callback done);

  /// Ends the runs given so far with `Cancelled`; those under way stop between two kernels. Later runs are unaffected.
  void cancel();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strop
