#pragma once

#include <optional>
#include <string>
#include <vector>

#include "verify/divergence.h"
#include "verify/input_files.h"

namespace strop {

/// From best to worst.
enum class Verdict { kSame, kInconclusive, kDifferent };

struct CheckOptions {
  SizeOptions sizes;
  /// The user's own. If they are all that the model takes, there is one run.
  std::vector<NamedTensor> inputs;
  InputFiles files;
  /// As `InputRequest::fill`.
  std::function<double(int64_t)> fill;
  /// Relative to each output's scale. The original's measured rounding noise may widen it.
  double tolerance = 1e-5;
  /// Each has new values. The first two are small, the third is of typical size, and then the sizes repeat.
  int runs = 2;
  uint64_t seed = 0;
  /// 0 takes every core that the process may use.
  int threads = 0;
};

struct OutputCheck {
  std::string name;
  Verdict verdict = Verdict::kSame;
  /// As `Difference::error` defines it.
  double error = 0;
  /// What was allowed, after any widening.
  double tolerance = 0;
  /// The original's rounding noise. It is measured only once the plain tolerance has been missed.
  std::optional<double> noise;
  std::string note;
  /// In the candidate's.
  bool has_nan = false;
  bool failed_to_run = false;
};

struct RunCheck {
  std::vector<AssumedSize> assumed;
  /// Whether any input was made up.
  bool generated = false;
  std::vector<OutputCheck> outputs;
};

struct Verification {
  Verdict verdict = Verdict::kSame;
  std::vector<RunCheck> runs;
  /// What could not be checked, and what else the reader should know.
  std::vector<std::string> notes;
  /// What ran the candidate.
  std::string engine = "strop";
  /// Only `verify` looks for one.
  std::optional<Divergence> divergence;
};

/// Compares `candidate`, run with `engine`, against `original` run with every rewrite off. Inputs and outputs are
/// paired by name, and converted where the two models hold different float types. Fails on a model that Strop cannot
/// load, and on inputs that do not fit.
Verification verify(const Model& original, const Model& candidate, const CheckOptions& options,
                    const SessionOptions& engine, const EngineChoice& choice = {});

std::string_view name_of(Verdict verdict);

}  // namespace strop
