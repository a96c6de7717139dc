#include "backends/cuda/run/tuner.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/run/trial.h"
#include "base/log.h"
#include "base/text.h"

namespace strop::cuda {
namespace {

enum class Mode { kOff, kOn, kAgain };

Mode tuning_mode() {
  const char* setting = std::getenv("STROP_CUDA_TUNE");
  const std::string_view text = setting != nullptr ? setting : "";
  if (text.empty() || text == "1") return Mode::kOn;
  if (text != "0" && text != "again") fail("STROP_CUDA_TUNE must be 0, 1 or again, not '{}'", text);
  return text == "0" ? Mode::kOff : Mode::kAgain;
}

std::string describe(const Step& step) { return fmt::format("{} {}", step.info.op, to_string(step.info.output_shape)); }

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
    std::map<std::string, size_t> places;
    for (Step& step : schedule_.steps) {
      if (step.candidates.size() < 2) continue;
      const std::string key = key_of(step);
      const std::optional<Verdict> known = device_.verdicts.find(key, reads_disk);
      if (known && follow(step, *known)) continue;
      const auto [place, is_new] = places.try_emplace(key, contests_.size());
      if (is_new) contests_.push_back({key});
      contests_[place->second].steps.push_back(&step);
    }
    if (contests_.empty()) return;
    shared_ = shared_buffers(schedule_);
    if (!while_memory_lasts("the model", [&] { load_entrants(); })) return;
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
    std::string text = fmt::format("verdict {} {} {} {}", chip.name, chip.capability, chip.multiprocessors,
                                   device_.kernels.compiler().identity());
    for (const Candidate& candidate : step.candidates) {
      text += "\n" + candidate.name;
      for (const auto& [source, buffers, geometry, sizes] : candidate.launches)
        text += fmt::format(" {} {} {} {}", digest(source), geometry.blocks[0], geometry.blocks[1], geometry.blocks[2]);
    }
    return digest(text);
  }

  /// Returns false, and leaves the step its candidates, if the verdict no longer holds.
  bool follow(Step& step, const Verdict& verdict) {
    const auto chosen = std::ranges::find(step.candidates, verdict.fastest, &Candidate::name);
    if (chosen == step.candidates.end()) return false;
    std::iter_swap(step.candidates.begin(), chosen);
    step.candidates.resize(1);
    step.general_choice = verdict.general;
    return true;
  }

  /// The kernels of the steps that need no tuning are compiled along with them, which keeps every core busy.
  void load_entrants() {
    const std::vector<Launch> tools = Trial::tools();
    std::vector<const Launch*> launches;
    std::vector<Entrant*> owners;
    for (Contest& contest : contests_) {
      for (Candidate& candidate : contest.steps[0]->candidates) contest.entrants.push_back({&candidate});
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
      } else {
        log(LogLevel::kWarning, "{}: candidate {} is dropped: {}", subject, entrant.candidate->name, entrant.failure);
      }
    }
    const Entrant& winner = *fastest_of(contest.entrants, true);
    const Verdict verdict{winner.candidate->name, fastest_of(contest.entrants, false)->candidate->name};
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
  std::vector<std::shared_ptr<const Kernel>> tools_;
};

}  // namespace

void tune(Device& device, Schedule& schedule) {
  const Gpu::Scope scope(device.gpu);
  for (Step& step : schedule.steps) step.general_choice = step.candidates[0].name;
  if (const Mode mode = tuning_mode(); mode != Mode::kOff) Tuner(device, schedule).run(mode == Mode::kOn);
  for (Step& step : schedule.steps) step.candidates.resize(1);
}

}  // namespace strop::cuda
