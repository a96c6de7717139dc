#include "optimize/checked_rewrite.h"

#include <algorithm>
#include <limits>

#include "base/log.h"
#include "optimize/budget.h"
#include "optimize/interface.h"
#include "optimize/region.h"
#include "targets/lowering.h"
#include "verify/baseline.h"
#include "verify/report.h"

namespace strop {
namespace {

/// Finding each costs a search, so a rule that is wrong this often is not tried anywhere else.
constexpr ptrdiff_t kMaxFaultsOfRule = 3;

using Observer = std::function<bool(const Application&)>;

void say(const OptimizeOptions& options, std::string_view activity) {
  if (options.progress) options.progress(activity);
}

SimplifyReport rewrite(Model& model, const OptimizeOptions& options, Observer observer) {
  SimplifyOptions settings = options.simplify;
  settings.observer = std::move(observer);
  settings.progress = [&](size_t done, size_t total) {
    say(options, fmt::format("rewriting: {} of about {} visits to nodes", done, total));
  };
  std::vector<Rule> lowerings;
  Observer filter;
  if (options.target) {
    lowerings = lowering_rules(*options.target, options.simplify.skip);
    for (const Rule& rule : lowerings) settings.extra_rules.push_back(&rule);
    filter = [&](const Application& application) { return suits(*options.target, application); };
  } else {
    for (const RuleInfo& rule : list_lowering_rules()) std::erase(settings.skip, rule.name);
  }
  const size_t inputs = model.graph->inputs().size();
  if (options.keep_weights) thaw_constants(*model.graph);
  SimplifyReport report = simplify_within_budget(model, settings, filter);
  freeze_defaults(*model.graph, inputs);
  return report;
}

void record(SimplifyReport rewrites, OptimizeReport& report) {
  for (const auto& [rule, count] : rewrites.applications) report.rules[rule] += count;
  report.warnings.insert(report.warnings.end(), rewrites.warnings.begin(), rewrites.warnings.end());
}

std::optional<uint32_t> first_origin_of(const Node& node) {
  return node.origins.empty() ? std::nullopt : std::optional(node.origins.front());
}

/// One use of a rule, in terms that hold from one run of the rules to the next.
struct Site {
  explicit Site(const Application& application)
      : rule(application.rule), node(describe(application.root)), first_origin(first_origin_of(application.root)) {}

  std::string rule;
  std::string node;
  std::optional<uint32_t> first_origin;
};

class Search {
 public:
  Search(const Model& start, Model original, const OptimizeOptions& options, OptimizeReport& report)
      : start_(start), options_(options), report_(report), baseline_(std::move(original), options.check) {}

  Model run() {
    for (;;) {
      Attempt whole = attempt(std::numeric_limits<size_t>::max());
      if (whole.check.verdict == Verdict::kDifferent && blame(whole)) continue;
      record(std::move(whole.rewrites), report_);
      if (whole.check.verdict == Verdict::kInconclusive) {
        report_.warnings.push_back(
            fmt::format("The result could not be checked as a whole: {}", whole.check.notes.front()));
      }
      report_.check = std::move(whole.check);
      if (checks_regions_ || whole.regions.checked > 0 || !whole.regions.unchecked.empty())
        report_.regions = std::move(whole.regions);
      return std::move(whole.model);
    }
  }

 private:
  struct Attempt {
    Model model;
    std::vector<Site> sites;
    RegionTally regions;
    SimplifyReport rewrites;
    Verification check;
  };

  bool is_banned(const Application& application) const {
    ptrdiff_t faults = 0;
    for (const Site& site : banned_) {
      if (site.rule != application.rule) continue;
      if (++faults == kMaxFaultsOfRule || site.first_origin == first_origin_of(application.root)) return true;
    }
    return false;
  }

  void ban(const Site& site, const Verification& check) {
    banned_.push_back(site);
    report_.left_out.push_back({site.rule, site.node, check.runs.empty() ? check.notes.front() : summarize(check)});
    const bool is_last = std::ranges::count(banned_, site.rule, &Site::rule) == kMaxFaultsOfRule;
    report_.warnings.push_back(fmt::format("The rule {} changed the answers at {}, and was left out {}.", site.rule,
                                           site.node, is_last ? "everywhere" : "there"));
  }

  bool passes_alone(const Application& application, RegionTally& tally) {
    say(options_, fmt::format("checking rewrite {} by itself", tally.checked + 1));
    const Verification check = check_region(application, options_.check);
    log(LogLevel::kDebug, "{} at {} by itself: {}", application.rule, describe(application.root), summarize(check));
    if (check.verdict == Verdict::kSame) ++tally.checked;
    if (check.verdict == Verdict::kInconclusive) ++tally.unchecked[std::string(application.rule)];
    if (check.verdict == Verdict::kDifferent) ban(Site(application), check);
    return check.verdict != Verdict::kDifferent;
  }

  /// Makes only the first `limit` rewrites.
  Attempt attempt(size_t limit) {
    Attempt result{.model = start_.clone()};
    result.rewrites = rewrite(result.model, options_, [&](const Application& application) {
      if (result.sites.size() == limit || is_banned(application)) return false;
      // A run of the whole model may never enter a subgraph.
      const bool is_nested = application.root.graph().owner() != nullptr;
      if ((checks_regions_ || is_nested) && !passes_alone(application, result.regions)) return false;
      result.sites.emplace_back(application);
      return true;
    });
    say(options_, "running the result");
    result.check = baseline_.compare(result.model);
    return result;
  }

  /// The rules are deterministic, so bisection finds a rewrite before which the model is right and after which it is
  /// wrong. Returns false if it is wrong without any.
  bool blame(const Attempt& whole) {
    if (whole.sites.empty() || attempt(0).check.verdict == Verdict::kDifferent) return false;
    Verification evidence = whole.check;
    size_t right = 0, wrong = whole.sites.size();
    while (wrong - right > 1) {
      say(options_, fmt::format("looking for a wrong rewrite among {}", wrong - right));
      const size_t middle = right + (wrong - right) / 2;
      Verification check = attempt(middle).check;
      if (check.verdict == Verdict::kDifferent) {
        wrong = middle;
        evidence = std::move(check);
      } else {
        right = middle;
      }
    }
    ban(whole.sites[wrong - 1], evidence);
    return true;
  }

  const Model& start_;
  const OptimizeOptions& options_;
  OptimizeReport& report_;
  Baseline baseline_;
  bool checks_regions_ = !baseline_.is_complete();
  std::vector<Site> banned_;
};

}  // namespace

void rewrite_unchecked(Model& model, const OptimizeOptions& options, OptimizeReport& report) {
  record(rewrite(model, options, nullptr), report);
}

void rewrite_checked(Model& model, Model original, const OptimizeOptions& options, OptimizeReport& report) {
  say(options, "running the original");
  Model result = Search(model, std::move(original), options, report).run();
  model = std::move(result);
}

}  // namespace strop
