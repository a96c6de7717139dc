#include "backends/cuda/run/tuner.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/run/nvtx.h"
#include "backends/cuda/run/trial.h"
#include "backends/cuda/vendor/routine.h"
#include "base/log.h"
#include "base/text.h"

namespace strop::cuda {
namespace {

enum class Mode { kOff, kOn, kAgain, kAll };

Mode tuning_mode() {
  const char* setting = std::getenv("STROP_CUDA_TUNE");
  const std::string_view text = setting != nullptr ? setting : "";
  if (text.empty() || text == "1") return Mode::kOn;
  if (text != "0" && text != "again" && text != "all")
    fail("STROP_CUDA_TUNE must be 0, 1, again or all, not '{}'", text);
  return text == "0" ? Mode::kOff : (text == "all" ? Mode::kAll : Mode::kAgain);
}

std::string describe(const Step& step) { return fmt::format("{} {}", step.info.op, to_string(step.info.output_shape)); }

std::set<Vendor> vendors_in(const Step& step) {
  std::set<Vendor> vendors;
  for (const Candidate& candidate : step.candidates) {
    if (candidate.call) vendors.insert(candidate.call->request->vendor);
  }
  return vendors;
}

void warn_of_drop(const Step& step, const Candidate& candidate, std::string_view why) {
  log(LogLevel::kWarning, "{}: candidate {} is dropped: {}", describe(step), candidate.name, why);
}

/// The temporaries that outlive a step, as against a candidate's scratch.
std::set<uint32_t> shared_buffers(const Schedule& schedule) {
  std::set<uint32_t> shared;
  std::map<uint32_t, const Step*> first_users;
  for (const Step& step : schedule.steps) {
    for (const Candidate& candidate : step.candidates) {
      for (const Access& access : candidate.accesses()) {
        if (first_users.try_emplace(access.buffer, &step).first->second != &step) shared.insert(access.buffer);
      }
    }
  }
  for (const std::vector<Terminal>* terminals : {&schedule.inputs, &schedule.outputs}) {
    for (const Terminal& terminal : *terminals) {
      if (terminal.buffer) shared.insert(*terminal.buffer);
    }
  }
  std::erase_if(shared, [&](uint32_t buffer) { return schedule.buffers[buffer].kind != Buffer::Kind::kTemporary; });
  return shared;
}

/// The earliest of those that come close to the fastest, so that noise seldom changes the choice.
const Entrant* fastest_of(std::span<const Entrant> entrants, bool with_libraries) {
  constexpr double kNearTie = 1.02;
  std::vector<const Entrant*> fit;
  for (const Entrant& entrant : entrants) {
    if (entrant.failure.empty() && (with_libraries || !entrant.candidate->call)) fit.push_back(&entrant);
  }
  if (fit.empty()) return entrants.data();
  const double least = std::ranges::min(fit, {}, &Entrant::seconds)->seconds;
  return *std::ranges::find_if(fit, [&](const Entrant* each) { return each->seconds <= kNearTie * least; });
}

class Tuner {
 public:
  Tuner(Device& device, Schedule& schedule) : device_(device), schedule_(schedule) {}

  void run(bool reads_disk) {
    const bool is_loaded = while_memory_lasts("the model", [&] {
      follow_verdicts(reads_disk);
      if (!contests_.empty()) load_entrants();
    });
    if (!is_loaded || contests_.empty()) return;
    shared_ = shared_buffers(schedule_);
    const NvtxRange range("Strop tuning");
    const int64_t start = now_ns();
    for (Contest& contest : contests_) {
      while_memory_lasts(describe(*contest.steps[0]), [&] { decide(contest); });
      contest.entrants.clear();
    }
    log(LogLevel::kInfo, "tuned {} in {}", plural(contests_.size(), "step"),
        format_seconds(static_cast<double>(now_ns() - start) * 1e-9));
  }

 private:
  /// Steps that are alike, of which the first is measured.
  struct Contest {
    std::string key;
    std::vector<Step*> steps;
    std::vector<Entrant> entrants;
  };

  static bool while_memory_lasts(std::string_view subject, const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const OutOfMemory& error) {
      log(LogLevel::kInfo, "{} is not tuned, since {}", subject, error.what());
      return false;
    }
  }

  std::string key_of(const Step& step) const {
    const Chip& chip = device_.gpu.chip;
    std::string text = fmt::format("tuned {} {} {} {}", chip.name, chip.capability, chip.multiprocessors,
                                   device_.kernels.compiler().identity());
    for (const Candidate& candidate : step.candidates) {
      text += "\n" + candidate.name;
      if (candidate.call) text += candidate.call->request->description();
      for (const auto& [source, buffers, geometry, sizes] : candidate.launches)
        text += fmt::format(" {} {} {} {}", digest(source), geometry.blocks[0], geometry.blocks[1], geometry.blocks[2]);
    }
    return digest(text);
  }

  /// Returns whether a candidate can run, which one that calls a library can only if that has a routine for it.
  bool make_ready(const Step& step, Candidate& candidate) {
    if (!candidate.call || candidate.call->routine) return true;
    const auto [routine, is_new] = routines_.try_emplace(candidate.call->request->description());
    try {
      if (is_new) routine->second = prepare(device_.gpu, *candidate.call->request);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      warn_of_drop(step, candidate, error.what());
    }
    if (routine->second) attach(*candidate.call, routine->second, schedule_.buffers);
    return routine->second != nullptr;
  }

  /// Returns false, and leaves the step its candidates, if the verdict no longer holds.
  bool follow(Step& step, const Verdict& verdict) {
    const auto chosen = std::ranges::find(step.candidates, verdict.fastest, &Candidate::name);
    if (chosen == step.candidates.end()) return false;
    // This process may find another copy of the library than the one that was measured.
    if (chosen->call && std::ranges::count(verdict.stamps, stamp_of(chosen->call->request->vendor)) == 0) return false;
    if (!make_ready(step, *chosen)) return false;
    std::iter_swap(step.candidates.begin(), chosen);
    step.candidates.resize(1);
    step.general_choice = verdict.general;
    return true;
  }

  /// Makes contests of the steps that have none.
  void follow_verdicts(bool reads_disk) {
    std::map<std::string, size_t> places;
    for (Step& step : schedule_.steps) {
      if (step.candidates.size() < 2) continue;
      const std::string key = key_of(step);
      const std::optional<Verdict> known = device_.verdicts.find(key, reads_disk);
      if (known && std::ranges::equal(vendors_in(step), known->stamps, is_current) && follow(step, *known)) continue;
      const auto [place, is_new] = places.try_emplace(key, contests_.size());
      if (is_new) contests_.push_back({key});
      contests_[place->second].steps.push_back(&step);
    }
  }

  /// The kernels of the steps that need no tuning are compiled along with them, which keeps every core busy.
  void load_entrants() {
    const std::vector<Launch> tools = Trial::tools();
    std::vector<const Launch*> launches;
    std::vector<Entrant*> owners;
    for (Contest& contest : contests_) {
      for (Candidate& candidate : contest.steps[0]->candidates) {
        if (make_ready(*contest.steps[0], candidate)) contest.entrants.push_back({&candidate});
      }
      for (Entrant& entrant : contest.entrants) {
        for (const Launch& launch : entrant.candidate->launches) launches.push_back(&launch);
        owners.resize(launches.size(), &entrant);
      }
    }
    for (const Launch& tool : tools) launches.push_back(&tool);
    for (const Step& step : schedule_.steps) {
      if (step.candidates.size() > 1) continue;
      for (const Launch& launch : step.candidates[0].launches) launches.push_back(&launch);
    }
    std::vector<std::string> failures;
    const std::vector<std::shared_ptr<const Kernel>> kernels = device_.kernels.load(launches, &failures);
    for (size_t i = 0; i < kernels.size(); ++i) {
      if (i < owners.size()) {
        owners[i]->kernels.push_back(kernels[i]);
        if (!kernels[i]) owners[i]->failure = failures[i];
      } else if (!kernels[i]) {
        throw Error(failures[i]);
      } else if (tools_.size() < tools.size()) {
        tools_.push_back(kernels[i]);
      } else {
        schedule_.loaded.push_back(kernels[i]);
      }
    }
  }

  void decide(Contest& contest) {
    Trial trial(device_, schedule_, shared_, tools_, contest.entrants);
    trial.check_results();
    trial.time();
    const std::string subject = describe(*contest.steps[0]);
    std::string times;
    for (const Entrant& entrant : contest.entrants) {
      if (entrant.failure.empty()) {
        times += fmt::format("; {} {}", entrant.candidate->name, format_seconds(entrant.seconds));
      } else if (entrant.is_unsuitable) {
        times += fmt::format("; {} is left out, since {}", entrant.candidate->name, entrant.failure);
      } else {
        warn_of_drop(*contest.steps[0], *entrant.candidate, entrant.failure);
      }
    }
    const Entrant& winner = *fastest_of(contest.entrants, true);
    Verdict verdict{winner.candidate->name, fastest_of(contest.entrants, false)->candidate->name};
    for (const Vendor vendor : vendors_in(*contest.steps[0])) verdict.stamps.push_back(stamp_of(vendor));
    log(LogLevel::kInfo, "{}: chose {}{}", subject, verdict.fastest, times);
    if (winner.failure.empty()) device_.verdicts.store(contest.key, verdict);
    schedule_.loaded.insert(schedule_.loaded.end(), winner.kernels.begin(), winner.kernels.end());
    schedule_.loaded.insert(schedule_.loaded.end(), winner.constants.begin(), winner.constants.end());
    for (Step* step : contest.steps) follow(*step, verdict);
  }

  Device& device_;
  Schedule& schedule_;
  std::vector<Contest> contests_;
  std::set<uint32_t> shared_;
  /// By their requests' descriptions. Null where the library has none.
  std::map<std::string, std::shared_ptr<const Routine>> routines_;
  std::vector<std::shared_ptr<const Kernel>> tools_;
};

}  // namespace

bool tries_spare_options() { return tuning_mode() == Mode::kAll; }

void tune(Device& device, Schedule& schedule) {
  const Gpu::Scope scope(device.gpu);
  for (Step& step : schedule.steps) step.general_choice = step.candidates[0].name;
  if (const Mode mode = tuning_mode(); mode != Mode::kOff) Tuner(device, schedule).run(mode == Mode::kOn);
  for (Step& step : schedule.steps) step.candidates.resize(1);
}

}  // namespace strop::cuda
