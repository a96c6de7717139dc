#pragma once

#include <functional>
#include <vector>

#include "quantize/judge.h"
#include "quantize/quantizer.h"

namespace strop::quant {

struct Sensitivities {
  /// For each layer, the error of the outputs when it alone is changed.
  std::vector<double> errors;
  /// Whether time was so short that neighbours were measured together, and share their error.
  bool are_grouped = false;
};

/// `load` makes a session in which just the selected layers are changed.
Sensitivities measure_sensitivities(size_t layers, const std::function<Session(const Selection&)>& load, Judge& judge,
                                    std::string_view label, const Effort& effort);

/// The last of the steps 0 to `last` that is `good`, given that step 0 is and that they get worse. When the effort is
/// spent, the last one that is known to be.
size_t last_good_step(size_t last, const std::function<bool(size_t)>& good, const Effort& effort);

/// The median seconds of a run of each session. They take turns, so that a change in the machine's load reaches all.
std::vector<double> race(std::span<const Session* const> sessions, std::span<const NamedTensor> inputs,
                         double seconds_each);

}  // namespace strop::quant
