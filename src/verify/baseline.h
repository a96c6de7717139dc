#pragma once

#include "verify/verify.h"

namespace strop {

/// What a model answers with every rewrite off, kept so that any number of candidates can be compared with it.
class Baseline {
 public:
  enum class Kinship {
    /// Rewritten from the original. It must load, keep every type, and draw the same random numbers.
    kRewritten,
    /// Any model with the same names at its interface.
    kStranger,
  };

  /// Runs the model. Fails only if the user's sizes or inputs are at fault.
  Baseline(Model original, CheckOptions options);

  /// Why Strop cannot run the model at all, or an empty string.
  const std::string& load_error() const { return load_error_; }
  /// Whether a comparison will say something about every output.
  bool is_complete() const;

  Verification compare(const Model& candidate, SessionOptions engine, Kinship kinship, const EngineChoice& choice = {});
  /// Compares a rewritten model, which runs as it stands.
  Verification compare(const Model& candidate) { return compare(candidate, {.simplify = false}, Kinship::kRewritten); }
  /// Those of a run of a `Verification`.
  std::vector<NamedTensor> inputs_of(size_t run) const;

 private:
  struct Run {
    Inputs inputs;
    std::vector<Tensor> outputs;
    /// For each output, the largest difference that jitter has caused so far.
    std::vector<double> noise;
  };

  Session load(const Model& model, SessionOptions engine) const;
  std::vector<Tensor> execute(const Session& session, std::span<const Tensor> inputs) const;
  void record_runs(const Session& session);
  RunCheck compare_run(const Run& run, const Session& session, Kinship kinship) const;
  RunCheck check_outputs(const Run& run, std::span<const NamedTensor> outputs, const std::string& failure,
                         Kinship kinship) const;
  void sample_noise();
  /// Judges each output by the noise that is known so far, and returns whether more noise could save one.
  bool judge(Verification& verification) const;

  Model original_;
  CheckOptions options_;
  bool is_random_ = false;
  bool may_loop_forever_ = false;
  std::string load_error_;
  std::vector<std::string> notes_;
  std::vector<Run> runs_;
  int noise_samples_ = 0;
};

}  // namespace strop
