#include "quantize/search.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "measure/statistics.h"

namespace strop::quant {
namespace {

constexpr double kMostSamples = 8;
constexpr double kFewestSamples = 2;
constexpr int kTurns = 9;

}  // namespace

Sensitivities measure_sensitivities(size_t layers, const std::function<Session(const Selection&)>& load, Judge& judge,
                                    std::string_view label, const Effort& effort) {
  Sensitivities result{std::vector<double>(layers)};
  size_t samples = 0;
  double seconds_each = 0;
  for (size_t first = 0; first < layers;) {
    effort.report(fmt::format("measuring sensitivity to {}: layer {} of {}", label, first + 1, layers));
    const auto left = static_cast<double>(layers - first);
    const double affordable =
        first == 0 ? left : std::clamp(std::floor(effort.seconds_left() / seconds_each), 1.0, left);
    const auto size = static_cast<size_t>(std::ceil(left / affordable));
    Selection chosen(layers);
    std::fill_n(chosen.begin() + first, size, true);

    const double start = Effort::now();
    const Session session = load(chosen);
    const double load_seconds = Effort::now() - start;
    if (first == 0) {
      // Every layer gets the same samples, so that their errors compare. The first run makes the plans.
      judge.error(session, 1);
      const double warm = Effort::now();
      judge.error(session, 1);
      const double run_seconds = Effort::now() - warm;
      const double fitting = (effort.seconds_left() / left - load_seconds) / run_seconds - 1;
      samples = static_cast<size_t>(std::clamp(fitting, kFewestSamples, kMostSamples));
      seconds_each = load_seconds + run_seconds * static_cast<double>(samples);
    }
    const double error = judge.error(session, samples);
    if (first > 0) seconds_each += (Effort::now() - start - seconds_each) / 4;
    // Independent errors add in squares.
    std::fill_n(result.errors.begin() + first, size, error / std::sqrt(static_cast<double>(size)));
    result.are_grouped |= size > 1;
    first += size;
  }
  return result;
}

size_t last_good_step(size_t last, const std::function<bool(size_t)>& good, const Effort& effort) {
  size_t low = 0;
  for (bool is_first = true; low < last && (is_first || !effort.is_spent()); is_first = false) {
    const size_t middle = (low + last + 1) / 2;
    if (good(middle)) {
      low = middle;
    } else {
      last = middle - 1;
    }
  }
  return low;
}

std::vector<double> race(std::span<const Session* const> sessions, std::span<const NamedTensor> inputs,
                         double seconds_each) {
  std::vector<std::vector<double>> times(sessions.size());
  for (const Session* session : sessions) session->run(inputs);
  const double end = Effort::now() + 2 * seconds_each * static_cast<double>(sessions.size());
  for (int turn = 0; turn < kTurns && (turn < 2 || Effort::now() < end); ++turn) {
    for (size_t i = 0; i < sessions.size(); ++i) {
      const double turn_end = Effort::now() + seconds_each / kTurns;
      std::vector<double> runs;
      do {
        check_cancelled();
        const double start = Effort::now();
        sessions[i]->run(inputs);
        runs.push_back(Effort::now() - start);
      } while (Effort::now() < turn_end);
      times[i].push_back(median(std::move(runs)));
    }
  }
  // A machine's speed drifts, so each turn is set against the first session's in the same round.
  std::vector<double> medians;
  for (std::vector<double> turns : times) {
    for (size_t turn = 0; turn < turns.size(); ++turn) turns[turn] /= times[0][turn];
    medians.push_back(median(std::move(turns)) * median(times[0]));
  }
  return medians;
}

}  // namespace strop::quant
