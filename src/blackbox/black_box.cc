// Cuts the slowest group in two, again and again, and then times all groups in turns with the whole model.

#include "blackbox/black_box.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "blackbox/fit.h"
#include "measure/engine.h"
#include "measure/profile/parts.h"

namespace strop {
namespace blackbox {
namespace {

constexpr double kErrorsIn95 = 1.96;
constexpr double kCuttingShareOfBudget = 0.75;
constexpr size_t kMostSplitRounds = 15;
constexpr double kSplitSeconds = 0.15;
constexpr size_t kMostFinalRounds = 40;
constexpr double kMostWarmupSeconds = 0.5;
// A cut that costs this much of its smaller side has broken a fusion, or would drown that side's time.
constexpr double kFusedShare = 0.5;
// The same where the graph already suggests a fusion.
constexpr double kLikelyFusedShare = 0.1;
constexpr double kQuickEpilogueShare = 0.2;
// Each failure of a cut, and a seam that is probably fused, make a group wait as if it were this much faster.
constexpr double kPatience = 0.5;
constexpr double kLikelyFusedPatience = 0.2;
constexpr double kTolerableCoverageError = 0.1;
constexpr int64_t kEmptyGraphElements = 1 << 18;

struct Group {
  Range range;
  std::unique_ptr<Guest> guest;
  /// Roughly, of the whole. It only decides what to cut next.
  double share = 1;
  /// What its failed cuts showed.
  std::optional<GroupLimit> obstacle;
  size_t failures = 0;
};

class Search {
 public:
  Search(const Workload& workload, Host& host, const BlackBoxOptions& options)
      : host_(host), options_(options), feed_(make_feed(workload)), steps_(workload.model.read(), feed_.inputs) {
    whole_ = host.load(workload.model, feed_.inputs);
    groups_.push_back({{0, steps_.size()}});
    seams_.push_back(Seam::kImpossible);
    for (size_t cut = 1; cut < steps_.size(); ++cut) seams_.push_back(steps_.seam(cut));
  }

  BlackBoxReport run() && {
    const double warmup = std::min(kMostWarmupSeconds, options_.seconds / 50);
    const Reading first = take_turns(std::array{whole_.get()}, [&](size_t round, double spent) {
      return spent < warmup && round < kMostFinalRounds;
    })[0];
    load_empty_graphs(first.has_phases);
    if (!empty_.empty()) set_overhead(take_turns(with_empty({}), enough_for_split));
    for (size_t next = 0; (next = most_urgent()) < groups_.size() && can_go_on();) try_cut(next);

    std::vector<Guest*> guests{whole_.get()};
    for (const Group& group : groups_) guests.push_back(guest_of(group));
    for (const Group& half : halves_) guests.push_back(half.guest.get());
    const std::vector<Reading> readings = take_turns(with_empty(guests), [&](size_t round, double /*spent*/) {
      return round < kMostFinalRounds && seconds_since(start_ns_) < options_.seconds;
    });
    set_overhead(readings);
    return report(readings[0], std::span(readings).subspan(1));
  }

 private:
  static bool enough_for_split(size_t round, double spent) { return round < kMostSplitRounds && spent < kSplitSeconds; }

  bool can_go_on() const {
    return std::cmp_less_equal(compiles_ + 2, options_.compiles) &&
           (compiles_ == 0 || seconds_since(start_ns_) < kCuttingShareOfBudget * options_.seconds);
  }

  Guest* guest_of(const Group& group) const { return group.guest ? group.guest.get() : whole_.get(); }

  std::unique_ptr<Guest> load(Piece piece) {
    return host_.load({.name = "(piece)", .read = [&] { return piece.model.clone(); }}, std::move(piece.inputs));
  }

  /// The cost of a call, and for a worker that does not time them itself, of a large input and of a large output.
  void load_empty_graphs(bool has_phases) {
    try {
      empty_.push_back(load(steps_.empty_piece(1, 1)));
      if (has_phases) return;
      empty_.push_back(load(steps_.empty_piece(kEmptyGraphElements, 1)));
      empty_.push_back(load(steps_.empty_piece(1, kEmptyGraphElements)));
    } catch (const Error& error) {
      if (host_.is_lost()) throw;
      notes_.push_back(fmt::format("The engine refused an empty graph, so some overhead counts as the groups' time: {}",
                                   error.what()));
    }
  }

  std::vector<Guest*> with_empty(std::vector<Guest*> guests) const {
    for (const auto& guest : empty_) guests.push_back(guest.get());
    return guests;
  }

  void set_overhead(std::span<const Reading> readings) {
    readings = readings.last(empty_.size());
    const auto per_byte = [&](size_t i) {
      if (i >= readings.size()) return 0.0;
      return std::max(readings[i].run.seconds - readings[0].run.seconds, 0.0) / (4 * kEmptyGraphElements);
    };
    if (!readings.empty()) overhead_ = {readings[0].run.seconds, per_byte(1), per_byte(2)};
  }

  /// The most open seam, and of those the one that halves the work best. It is 0 if there is none.
  size_t best_cut(Range range) const {
    const auto rank = [&](size_t cut) {
      return std::pair(seams_[cut], std::abs(steps_.effort({range.begin, cut}) - steps_.effort({cut, range.end})));
    };
    size_t best = 0;
    for (size_t cut = range.begin + 1; cut < range.end; ++cut) {
      if (seams_[cut] != Seam::kImpossible && (best == 0 || rank(cut) < rank(best))) best = cut;
    }
    return best;
  }

  double urgency(const Group& group) const {
    const size_t cut = best_cut(group.range);
    if (cut == 0 || group.share < options_.finest_share) return 0;
    const double patience = std::pow(kPatience, static_cast<double>(group.failures));
    // However many seams failed, a group that holds much of the time is worth another.
    return group.share * std::max(patience, group.share) *
           (seams_[cut] == Seam::kLikelyFused ? kLikelyFusedPatience : 1);
  }

  size_t most_urgent() const {
    const auto found = std::ranges::max_element(groups_, {}, [&](const Group& group) { return urgency(group); });
    const double least = options_.finest_share * kLikelyFusedPatience * kPatience;
    return urgency(*found) > least ? found - groups_.begin() : groups_.size();
  }

  Observation observe(Range range, const Reading& reading) const { return {range, steps_.traffic(range), reading.run}; }

  double net_seconds(const Observation& piece) const {
    return std::max(piece.time.seconds - overhead_.of(piece.traffic), 0.0);
  }

  /// The side that the graph says is cheap, and that an engine may well fold into the other.
  const Observation& lighter_side(const Split& split) const {
    return steps_.effort(split.left.range) < steps_.effort(split.right.range) ? split.left : split.right;
  }

  /// An open seam stays unless the times speak against it, and one that looks fused only if they speak for it.
  std::optional<GroupLimit> objection(const Split& split, Seam seam) const {
    const Estimate cost = split.cost(overhead_);
    const auto costs_over = [&](double seconds) { return cost.seconds > std::max(seconds, kErrorsIn95 * cost.error); };
    if (seam != Seam::kLikelyFused) {
      const double smaller = std::min(net_seconds(split.left), net_seconds(split.right));
      return costs_over(kFusedShare * smaller) ? std::optional(GroupLimit::kFused) : std::nullopt;
    }
    const double lighter = net_seconds(lighter_side(split));
    if (costs_over(kLikelyFusedShare * lighter)) return GroupLimit::kFused;
    if (lighter - std::max(cost.seconds, 0.0) < 2 * kErrorsIn95 * cost.error) return GroupLimit::kTooClose;
    return std::nullopt;
  }

  /// An epilogue that is quick as a whole hides nothing slow, so its other seams need no trial.
  void dismiss_epilogue(const Split& split) {
    const Observation& side = lighter_side(split);
    if (net_seconds(side) > kQuickEpilogueShare * net_seconds(split.parent)) return;
    for (size_t cut = side.range.begin + 1; cut < side.range.end; ++cut) {
      if (seams_[cut] == Seam::kLikelyFused) seams_[cut] = Seam::kImpossible;
    }
  }

  void try_cut(size_t index) {
    Group& parent = groups_[index];
    const size_t cut = best_cut(parent.range);
    const Seam seam = std::exchange(seams_[cut], Seam::kImpossible);
    const auto give_up = [&](GroupLimit obstacle) {
      parent.obstacle = std::min(parent.obstacle.value_or(obstacle), obstacle);
      ++parent.failures;
    };
    Group left{{parent.range.begin, cut}}, right{{cut, parent.range.end}};
    const std::string place = steps_.describe({cut, cut + 1}).name;
    try {
      ++compiles_;
      left.guest = load(steps_.piece(left.range));
      steps_.record(left.range, left.guest->outputs());
      ++compiles_;
      right.guest = load(steps_.piece(right.range));
    } catch (const Error& error) {
      if (host_.is_lost()) fail("the engine did not survive a cut before '{}': {}", place, error.what());
      if (refusals_++ == 0) first_refusal_ = fmt::format("before '{}': {}", place, error.what());
      return give_up(GroupLimit::kRefused);
    }

    const std::vector<Reading> readings =
        take_turns(std::array{guest_of(parent), left.guest.get(), right.guest.get()}, enough_for_split);
    const Split split{observe(parent.range, readings[0]), observe(left.range, readings[1]),
                      observe(right.range, readings[2]), steps_.crossing_bytes(parent.range, cut)};
    const std::optional<GroupLimit> obstacle = objection(split, seam);
    log(LogLevel::kInfo, "a cut before '{}' makes {} into {} and {}: {}", place,
        format_seconds(readings[0].run.seconds), format_seconds(readings[1].run.seconds),
        format_seconds(readings[2].run.seconds), obstacle ? name_of(*obstacle) : "kept");
    if (obstacle && seam == Seam::kLikelyFused) dismiss_epilogue(split);
    if (obstacle) return give_up(*obstacle);

    const double sum = net_seconds(split.left) + net_seconds(split.right);
    left.share = sum > 0 ? parent.share * net_seconds(split.left) / sum : 0;
    right.share = sum > 0 ? parent.share - left.share : 0;
    splits_.push_back(split);
    if (parent.range == splits_[0].left.range || parent.range == splits_[0].right.range)
      halves_.push_back(std::move(parent));
    groups_[index] = std::move(left);
    groups_.insert(groups_.begin() + static_cast<ptrdiff_t>(index) + 1, std::move(right));
  }

  GroupLimit limit_of(const Group& group) const {
    if (group.range.end - group.range.begin == 1) return GroupLimit::kOneNode;
    const size_t cut = best_cut(group.range);
    const bool has_open_seam = cut != 0 && seams_[cut] != Seam::kLikelyFused;
    if (group.obstacle && !has_open_seam) return *group.obstacle;
    if (cut == 0) return GroupLimit::kFused;  // By cuts that were tried in a larger group.
    return group.share < options_.finest_share ? GroupLimit::kSmall : group.obstacle.value_or(GroupLimit::kBudget);
  }

  struct Row {
    Range range;
    Estimate time;
    GroupLimit limit;
    size_t position = 0;
  };

  /// A group whose time cannot be told from zero joins the one before it, as an epilogue would. Slowest first.
  std::vector<Row> rows_of(const Fit& fitted) const {
    std::vector<Row> rows;
    const auto is_lost_in_noise = [](const Row& row) { return row.time.seconds < kErrorsIn95 * row.time.error; };
    for (size_t i = 0; i < groups_.size(); ++i) {
      const Row row{groups_[i].range, fitted.time_of(groups_[i].range), limit_of(groups_[i]), rows.size()};
      if (rows.empty() || !(is_lost_in_noise(row) || is_lost_in_noise(rows.back()))) {
        rows.push_back(row);
        continue;
      }
      Row& last = rows.back();
      last.range.end = row.range.end;
      last.time = fitted.time_of(last.range);
      last.limit = GroupLimit::kTooClose;
    }
    std::ranges::stable_sort(rows, std::greater(), [](const Row& row) { return row.time.seconds; });
    return rows;
  }

  /// `readings` start with those of the groups and the halves.
  BlackBoxReport report(const Reading& whole, std::span<const Reading> readings) const {
    const EngineInfo& info = whole_->info();
    const Traffic traffic = steps_.traffic({0, steps_.size()});
    BlackBoxReport result{
        .profile = {.setup = feed_.setup,
                    .engine_version = info.version,
                    .runs = whole.runs,
                    .load_seconds = info.load_seconds,
                    .notes = info.notes},
        .run_error_seconds = kErrorsIn95 * whole.run.error,
        .input_seconds = whole.input_seconds + overhead_.seconds_per_input_byte * traffic.input_bytes,
        .output_seconds = whole.output_seconds + overhead_.seconds_per_output_byte * traffic.output_bytes,
        .has_phases = whole.has_phases,
        .call_seconds = std::min(overhead_.call_seconds, whole.run.seconds),
        .compiles = compiles_};
    ProfileReport& profile = result.profile;
    profile.setup.device = info.device;
    profile.run_seconds = std::max(whole.run.seconds - overhead_.of(traffic), 0.0) + result.call_seconds;

    Timings timings{.splits = splits_};
    for (size_t i = 0; i < groups_.size(); ++i) {
      timings.groups.push_back(observe(groups_[i].range, readings[i]));
      result.alone_seconds += readings[i].run.seconds;
    }
    for (size_t i = 0; i < halves_.size(); ++i)
      timings.halves.push_back(observe(halves_[i].range, readings[groups_.size() + i]));
    const Fit fitted = fit(timings, overhead_);
    for (const auto& [cut, seconds] : fitted.cuts) result.cut_seconds += seconds;
    result.cache_seconds = fitted.cache_seconds;
    for (const Row& row : rows_of(fitted)) {
      profile.nodes.push_back(steps_.describe(row.range));
      profile.nodes.back().usage.seconds = row.time.seconds;
      result.groups.push_back({kErrorsIn95 * row.time.error, row.position, row.limit});
    }
    add_totals(profile);
    add_notes(result);
    result.elapsed_seconds = seconds_since(start_ns_);
    return result;
  }

  void add_notes(BlackBoxReport& result) const {
    std::vector<std::string>& notes = result.profile.notes;
    notes.insert(notes.end(), notes_.begin(), notes_.end());
    if (refusals_ > 0)
      notes.push_back(fmt::format("The engine refused {}, the first {}", plural(refusals_, "cut"), first_refusal_));
    if (most_urgent() < groups_.size())
      notes.emplace_back("The budget ended the cutting. A larger --budget or more --compiles would give finer groups.");
    if (std::abs(result.coverage() - 1) > kTolerableCoverageError) {
      notes.emplace_back(
          "The groups do not add up to the whole. Other programs may have interrupted the longer runs, or the engine "
          "treats the pieces differently from the model.");
    }
  }

  int64_t start_ns_ = now_ns();
  Host& host_;
  BlackBoxOptions options_;
  Feed feed_;
  Steps steps_;
  /// For each cut. One that has been tried is impossible from then on.
  std::vector<Seam> seams_;
  std::unique_ptr<Guest> whole_;
  std::vector<std::unique_ptr<Guest>> empty_;
  /// In the model's order. Before the first cut, the only one has no guest but `whole_`.
  std::vector<Group> groups_;
  std::vector<Group> halves_;
  std::vector<Split> splits_;
  Overhead overhead_;
  size_t compiles_ = 0;
  size_t refusals_ = 0;
  std::string first_refusal_;
  std::vector<std::string> notes_;
};

}  // namespace
}  // namespace blackbox

void check_black_box_options(const ProfileOptions& options, bool wants_trace) {
  if (options.baseline) fail("a black box takes no baseline: save both profiles as JSON, and compare those");
  if (options.measure_overhead || wants_trace) fail("a black box has no profiler, and so no trace and no overhead");
}

BlackBoxReport profile_black_box(const Workload& workload, Host& host, const BlackBoxOptions& options) {
  if (!(options.seconds >= 0) || options.compiles < 0) fail("the budget and the compiles must be 0 or more");
  return blackbox::Search(workload, host, options).run();
}

BlackBoxReport profile_black_box(const Workload& workload, const EngineChoice& engine, const BlackBoxOptions& options) {
  if (!engine.file.empty())
    fail("'{}' cannot be cut into pieces: a black box needs a worker that takes ONNX models", engine.file);
  BlackBoxReport report = profile_black_box(workload, *open_host(engine, workload.engine), options);
  report.profile.engine = engine.label();
  return report;
}

}  // namespace strop
