#include "blackbox/turns.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/cancel.h"
#include "measure/statistics.h"

namespace strop::blackbox {
namespace {

constexpr size_t kFewestRounds = 5;
constexpr double kShortestSeconds = 1e-9;
// The standard error of the median of n normal values, times the root of n, over their median absolute deviation.
constexpr double kErrorPerDeviation = 1.4826 * 1.2533;
// Two loads of one graph differ by about this much, since their memory lies differently. No repetition shows it.
constexpr double kLeastRelativeError = 0.01;

/// A turn keeps its fastest run. The first wakes the threads and fills the caches, which a long one hardly notices.
size_t runs_in_turn(double seconds) { return seconds < 1e-3 ? 4 : seconds < 20e-3 ? 2 : 1; }

std::vector<double> column(const std::vector<RunTime>& turns, double RunTime::*field) {
  std::vector<double> values;
  for (const RunTime& turn : turns) values.push_back(turn.*field);
  return values;
}

/// How slow each round was, beside the typical one.
std::vector<double> slowness_of(const std::vector<std::vector<RunTime>>& turns) {
  std::vector<double> typical, slowness;
  for (const std::vector<RunTime>& own : turns) typical.push_back(median(column(own, &RunTime::run)));
  for (size_t round = 0; round < turns[0].size(); ++round) {
    std::vector<double> relative;
    for (size_t i = 0; i < turns.size(); ++i) relative.push_back(turns[i][round].run / typical[i]);
    slowness.push_back(turns.size() > 2 ? median(relative) : 1);
  }
  return slowness;
}

Estimate summarise(const std::vector<double>& times, size_t guests) {
  const double middle = median(times);
  std::vector<double> deviations;
  for (const double time : times) deviations.push_back(std::abs(time - middle));
  // In each round one guest set the slowness, and so deviates by nothing. A higher quantile makes up for it.
  std::ranges::sort(deviations);
  const auto count = static_cast<double>(times.size());
  const double quantile = guests > 2 ? 0.5 + 0.5 / static_cast<double>(guests) : 0.5;
  const double error = kErrorPerDeviation * deviations[static_cast<size_t>(quantile * count)] / std::sqrt(count);
  return {middle, std::hypot(error, kLeastRelativeError * middle)};
}

}  // namespace

std::vector<Reading> take_turns(std::span<Guest* const> guests, const std::function<bool(size_t, double)>& go_on) {
  std::vector<std::vector<RunTime>> turns(guests.size());
  std::vector<Reading> readings(guests.size());
  std::vector<size_t> order(guests.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(guests.size());
  double spent = 0;
  for (size_t round = 0; round < kFewestRounds || go_on(round, spent); ++round) {
    std::ranges::shuffle(order, random);
    for (const size_t i : order) {
      check_cancelled();
      const EngineInfo& info = guests[i]->info();
      const double last = round > 0 ? turns[i].back().run : info.first_result_seconds - info.load_seconds;
      const std::vector<RunTime> times = guests[i]->time(runs_in_turn(last));
      for (const RunTime& time : times) spent += time.input + time.run + time.output;
      readings[i].runs += times.size();
      RunTime& best = turns[i].emplace_back(std::ranges::min(times, {}, &RunTime::run));
      best.run = std::max(best.run, kShortestSeconds);
    }
  }
  const std::vector<double> slowness = slowness_of(turns);
  for (size_t i = 0; i < guests.size(); ++i) {
    readings[i].run = summarise(ratios(column(turns[i], &RunTime::run), slowness), guests.size());
    readings[i].input_seconds = median(column(turns[i], &RunTime::input));
    readings[i].output_seconds = median(column(turns[i], &RunTime::output));
    readings[i].has_phases = turns[i][0].has_phases;
  }
  return readings;
}

}  // namespace strop::blackbox
