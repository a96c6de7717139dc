#pragma once

#include "engines/process.h"
#include "engines/protocol.h"

namespace strop {

/// `STROP_PYTHON`, or else that of `worker_programs`.
std::string python_for_workers();

/// A worker that has said its greeting.
class Worker {
 public:
  /// Unless it is `alone`, it takes no processor time between requests.
  explicit Worker(const EngineChoice& choice, bool alone = false);
  ~Worker();

  const Reply& greeting() const { return greeting_; }
  /// Fails on an answer that is an error. The worker then takes further requests, unless it `is_lost`.
  Reply ask(Request request, double expected_seconds = 0);
  /// Whether it has crashed, hung or broken the protocol.
  bool is_lost() const { return is_lost_; }
  /// Ends its input, and returns whether it then closed its output in time.
  bool ends_with_its_input();

 private:
  Reply exchange(const Request* request, double expected_seconds);

  Process process_;
  Channel channel_;
  bool is_ours_;
  bool is_alone_;
  bool is_lost_ = false;
  double timeout_seconds_;
  Reply greeting_;
};

/// How long `runs` runs may take. The first is the slowest, but the machine may have become busier since.
inline double run_allowance(const EngineInfo& info, size_t runs) {
  return 2 * static_cast<double>(runs) * (info.first_result_seconds - info.load_seconds);
}

/// A model from memory, as a file for as long as this lives.
class TemporaryModel {
 public:
  TemporaryModel() = default;
  TemporaryModel(const TemporaryModel&) = delete;
  ~TemporaryModel();

  std::string write(const Model& model);

 private:
  std::string folder_;
};

/// The request may name `file`, which must outlive the answer.
Request load_request(const EngineChoice& choice, const ModelSource& model, const SessionOptions& options,
                     std::vector<NamedTensor> inputs, TemporaryModel& file);

}  // namespace strop
