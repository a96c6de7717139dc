#pragma once

#include <memory>
#include <string>
#include <vector>

#include "serve/config.h"
#include "serve/options.h"
#include "serve/statistics.h"

namespace strop::serve {

/// One version of a model on disk.
struct ModelFile {
  std::string name;
  int64_t version = 1;
  std::string path;
  /// Empty if it has none.
  std::string recipe;
  ModelConfig config;
};

struct QueuePolicy {
  /// The most rows in a merged run, or 0 if requests are not merged.
  int max_batch = 0;
  /// Nobody chose the size or the wait, so merged runs are kept short.
  bool automatic = false;
  Clock::duration max_wait = {};
  size_t length = 0;
  Clock::duration timeout = {};
};

/// A request that fits its model.
struct Job {
  /// In the model's order.
  std::vector<Tensor> inputs;
  /// Positions among the model's outputs.
  std::vector<size_t> outputs;
  int64_t rows = 1;
  /// Of all the inputs.
  size_t bytes = 0;
  bool mergeable = false;
  Clock::time_point arrival, deadline;
  std::function<bool()> abandoned;
  InferCallback done;
};

/// Whether two jobs for one model may share a run.
bool can_merge(const Job& a, const Job& b);

/// One version of a model, loaded. It is immutable, and lives for as long as a request needs it.
class ServedModel {
 public:
  ServedModel(const ModelFile& file, const ServerOptions& options, std::shared_ptr<Counters> counters);

  /// Without `versions`.
  const ModelDescription& description() const { return description_; }
  const QueuePolicy& policy() const { return policy_; }
  Counters& counters() const { return *counters_; }
  /// For the model that replaces this one.
  const std::shared_ptr<Counters>& shared_counters() const { return counters_; }
  /// Whether a run that was quick will be so again, for any inputs that are no larger.
  bool is_predictable() const { return predictable_; }

  /// Fails on a request that does not fit. The job has no callback yet.
  Job accept(InferRequest request, Clock::time_point arrival) const;
  /// Runs `jobs` as one, or if that fails, one by one.
  std::vector<InferResponse> run(std::span<const Job> jobs) const;
  /// Counts a request that failed.
  InferResponse failure(Outcome outcome, Clock::time_point arrival) const;

 private:
  ServedModel(const ModelFile& file, const ServerOptions& options, std::shared_ptr<Counters> counters,
              const Model& model);
  void choose_policy(const ServerOptions& options, const Model& model);
  bool is_mergeable(const Job& job) const;
  std::vector<InferResponse> run_merged(std::span<const Job> jobs) const;

  ModelConfig config_;
  SessionOptions engine_;
  Session session_;
  std::string version_;
  ModelDescription description_;
  QueuePolicy policy_;
  bool predictable_ = false;
  std::shared_ptr<Counters> counters_;
};

}  // namespace strop::serve
