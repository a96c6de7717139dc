#include "tune/explorer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "measure/statistics.h"
#include "quantize/search.h"

namespace strop::tuning {
namespace {

using quant::Budget;
using quant::Effort;
using quant::Selection;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::string_view kFloatPrecisions[] = {"i16", "tf32", "bf16", "f16"};
constexpr int kFewestTracedRuns = 3;
constexpr int kMostTracedRuns = 15;
constexpr double kTracedSeconds = 1.2;
constexpr double kPointSeconds = 0.1;
constexpr double kFinalSeconds = 0.7;
constexpr size_t kFinalists = 3;
// A less accurate finalist must be this much faster.
constexpr double kClearlyFaster = 0.98;
// Forecasts are rough, so a typical budget is approached from below.
constexpr double kAim = 0.75;

bool is_available(SessionOptions engine, std::string_view precision) {
  engine.precision = precision;
  engine.threads = 1;
  try {
    const Session probe(Model(), engine);
    return true;
  } catch (const Error& error) {
    log(LogLevel::kInfo, "{}", error.what());
    return false;
  }
}

}  // namespace

Explorer::Explorer(const Model& model, const quant::Layers& layers, quant::Quantizer* int8, SessionOptions engine,
                   quant::Judge& judge, std::vector<NamedTensor> inputs)
    : model_(model),
      layers_(layers.layers),
      int8_(int8),
      engine_(std::move(engine)),
      judge_(judge),
      inputs_(std::move(inputs)),
      exact_(model.clone(), engine_),
      precisions_{"f32"} {
  for (const std::string_view precision : kFloatPrecisions) {
    if (is_available(engine_, precision)) precisions_.emplace_back(precision);
  }
  if (int8_ != nullptr) precisions_.emplace_back("int8");
}

Model Explorer::model_for(const Assignment& assignment) const {
  Selection chosen;
  for (size_t i = 0; i < layers_.size(); ++i) chosen.push_back(is_int8(assignment[i]));
  return std::ranges::count(chosen, true) > 0 ? int8_->apply(chosen) : model_.clone();
}

SessionOptions Explorer::options_for(const Assignment& assignment) const {
  SessionOptions options = engine_;
  options.precision = precisions_[assignment.back()];
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (assignment[i] != assignment.back() && !is_int8(assignment[i]))
      options.node_precisions.emplace_back(layers_[i].name, precisions_[assignment[i]]);
  }
  return options;
}

std::string Explorer::label_of(const Assignment& assignment) const {
  if (std::ranges::count(assignment, assignment.back()) == std::ssize(assignment))
    return precisions_[assignment.back()];
  std::string label;
  for (size_t precision = precisions_.size(); precision-- > 0;) {
    if (const auto count = std::count(assignment.begin(), assignment.end() - 1, precision); count > 0)
      label += fmt::format("{}{} {}", label.empty() ? "" : ", ", count, precisions_[precision]);
  }
  return assignment.back() == 0 ? label : fmt::format("{}, other products {}", label, precisions_[assignment.back()]);
}

/// A kernel without a product is charged to the next with one, since it may be converting that one's input.
std::vector<double> Explorer::trace_parts(const Session& session) const {
  std::map<std::string_view, size_t> part_named;
  for (size_t i = 0; i < layers_.size(); ++i) part_named[layers_[i].name] = i;
  Trace trace;
  session.run(inputs_, &trace);
  std::vector<double> seconds(parts());
  double waiting = 0;
  for (const TraceSpan& span : trace) {
    waiting += static_cast<double>(span.end_ns - span.start_ns) * 1e-9;
    std::vector<size_t> owners;
    for (const uint32_t origin : span.kernel->origins) {
      const auto found = part_named.find(session.source_nodes()[origin].name);
      if (found != part_named.end()) owners.push_back(found->second);
    }
    if (owners.empty() && span.kernel->cost.matrix_flops > 0) owners = {layers_.size()};
    for (const size_t owner : owners) seconds[owner] += waiting / static_cast<double>(owners.size());
    if (!owners.empty()) waiting = 0;
  }
  return seconds;
}

/// A machine's speed drifts, so each run is set against an exact one beside it.
std::vector<double> Explorer::time_parts(const Session& session) const {
  const auto warm_trace = [&](const Session& timed) {
    timed.run(inputs_);
    return trace_parts(timed);
  };
  std::vector<std::vector<double>> samples(parts());
  const bool is_exact = &session == &exact_;
  const double end = Effort::now() + kTracedSeconds;
  for (int run = 0; run < kMostTracedRuns && (run < kFewestTracedRuns || Effort::now() < end); ++run) {
    const std::vector<double> own = warm_trace(session), exact = is_exact ? own : warm_trace(exact_);
    for (size_t part = 0; part < parts(); ++part) {
      const bool has_ratio = !is_exact && exact[part] > 0;
      samples[part].push_back(has_ratio ? own[part] / exact[part] * forecasts_[0].seconds[part] : own[part]);
    }
  }
  std::vector<double> seconds;
  for (std::vector<double>& runs : samples) seconds.push_back(median(std::move(runs)));
  return seconds;
}

const Point& Explorer::measure(const Assignment& assignment, const Effort& effort) {
  const auto known = std::ranges::find(points_, assignment, &Point::assignment);
  return known != points_.end() ? *known : measure(assignment, load(assignment), effort);
}

const Point& Explorer::measure(const Assignment& assignment, const Session& session, const Effort& effort) {
  Point point{assignment, label_of(assignment)};
  effort.report("trying " + point.label);
  if (points_.empty()) {
    // It decides how many samples every point gets.
    point.score = judge_.score(session, effort);
    was_rushed_ |= point.score.samples < judge_.size();
    judge_.shorten(point.score.samples);
    const Session* const alone[] = {&session};
    point.seconds = quant::race(alone, inputs_, kFinalSeconds)[0];
  } else {
    point.score = judge_.score(session, effort.without_limit());
    const Session* const pair[] = {&exact_, &session};
    const std::vector<double> seconds = quant::race(pair, inputs_, kPointSeconds);
    point.seconds = points_[0].seconds * seconds[1] / seconds[0];
  }
  log(LogLevel::kInfo, "{}: {:.3g} s, error {:.3g}", point.label, point.seconds, point.score.error);
  return points_.emplace_back(std::move(point));
}

/// Until a precision's parts are measured one by one, they are taken to share its error evenly.
void Explorer::measure_uniform(const Effort& effort) {
  constexpr double kSharePerPoint = 0.09;
  measure(Assignment(parts()), exact_, effort.part(kSharePerPoint));
  forecasts_ = {{time_parts(exact_), std::vector<double>(parts())}};
  for (size_t precision = 1; precision < precisions_.size(); ++precision) {
    if (effort.is_spent()) {
      was_rushed_ = true;
      return;
    }
    Assignment assignment(parts(), precision);
    if (is_int8(precision)) assignment.back() = precision > 1 ? 1 : 0;
    const Session session = load(assignment);
    const double error = measure(assignment, session, effort).score.error;
    forecasts_.push_back({time_parts(session), std::vector(parts(), error / std::sqrt(static_cast<double>(parts())))});
    if (is_int8(precision)) forecasts_.back().errors.back() = kInfinity;
  }
}

void Explorer::measure_errors(size_t precision, const Effort& effort) {
  const auto load_with = [&](const Selection& chosen) {
    Assignment assignment(parts());
    for (size_t i = 0; i < chosen.size(); ++i) assignment[i] = chosen[i] ? precision : 0;
    return load(assignment);
  };
  const auto [errors, are_grouped] = quant::measure_sensitivities(is_int8(precision) ? layers_.size() : parts(),
                                                                  load_with, judge_, precisions_[precision], effort);
  std::ranges::copy(errors, forecasts_[precision].errors.begin());
  was_rushed_ |= are_grouped;
}

void Explorer::explore(const Budget& budget, const Effort& effort) {
  measure_uniform(effort);
  if (effort.is_spent() || forecasts_.size() == 1) return;
  // A precision that meets the budget everywhere needs no closer look. Nor does a worse one than the best that misses.
  const auto meets = [&](size_t precision) { return budget.is_safely_met(points_[precision].score); };
  const bool floats_fit = is_int8(1) || !budget.is_set() || meets(1);
  if (!floats_fit) {
    measure_errors(1, effort.part(0.5));
  } else if (const size_t last = forecasts_.size() - 1; is_int8(last) && !(budget.is_set() && meets(last))) {
    measure_errors(last, effort.part(0.5));
  }

  const std::vector<Rung> ladder = build_ladder(forecasts_);
  const auto rung_within = [&](double error) {
    size_t rung = ladder.size() - 1;
    while (rung > 0 && ladder[rung].error > error) --rung;
    return rung;
  };
  if (budget.is_set()) {
    // The forecast is seldom out by more than half, which spares most of the bisection.
    size_t first = 0, last = ladder.size() - 1;
    const auto fits = [&](size_t rung) { return budget.is_safely_met(measure(ladder[rung].assignment, effort).score); };
    if (budget.max_error) {
      last = rung_within(*budget.max_error * 2);
      const size_t likely = rung_within(*budget.max_error / 2);
      if (likely > 0) fits(likely) ? first = likely : last = likely - 1;
    }
    const Effort searching = effort.part(0.8);
    quant::last_good_step(
        last - first, [&](size_t step) { return fits(first + step); }, searching);
    was_rushed_ |= searching.is_spent();
  }
  for (const double error : kTypicalBudgets) {
    if (!effort.is_spent()) measure(ladder[rung_within(error * kAim)].assignment, effort);
  }
  if (!effort.is_spent()) measure(ladder.back().assignment, effort);
}

const Point& Explorer::fastest(const Budget& budget, double below) {
  std::vector<Point*> finalists;
  for (Point& point : points_) {
    if (&point == points_.data() || (budget.is_set() && budget.is_safely_met(point.score) && point.score.error < below))
      finalists.push_back(&point);
  }
  std::ranges::sort(finalists, {}, &Point::seconds);
  // One unlucky timing must not put out a plain precision, which is often the best.
  const auto is_mixed = [&](const Point* point) {
    return point == points_.data() || point >= points_.data() + forecasts_.size();
  };
  finalists.erase(std::remove_if(finalists.begin() + static_cast<ptrdiff_t>(std::min(finalists.size(), kFinalists)),
                                 finalists.end(), is_mixed),
                  finalists.end());
  if (finalists.size() == 1) return *finalists[0];

  // The fastest of many noisy timings is flattered, so the best few are timed again, side by side.
  std::ranges::sort(finalists, {}, [](const Point* point) { return point->score.error; });
  std::vector<Session> sessions;
  std::vector<const Session*> racers = {&exact_};
  sessions.reserve(finalists.size());
  for (const Point* point : finalists) racers.push_back(&sessions.emplace_back(load(point->assignment)));
  const std::vector<double> seconds = quant::race(racers, inputs_, kFinalSeconds);
  Point* best = finalists[0];
  for (size_t i = 0; i < finalists.size(); ++i) {
    if (finalists[i] != points_.data()) finalists[i]->seconds = points_[0].seconds * seconds[i + 1] / seconds[0];
    if (finalists[i]->seconds < best->seconds * kClearlyFaster) best = finalists[i];
  }
  return *best;
}

}  // namespace strop::tuning
