#include "cli/trial.h"

#include <cmath>

#include "base/error.h"
#include "cli/options.h"

namespace strop::cli {
namespace {

Setter into_limit(std::optional<double>& target) {
  return [&target](const std::string& text) { into(target.emplace())(text); };
}

}  // namespace

void add_trial_options(Command& command, Trial& trial) {
  quant::Budget& budget = trial.budget;
  command.option("--data", "PATH", "A folder of .npy, .npz or images, or one .npz or .npy of stacked samples",
                 into(trial.data));
  command.option("--max-error", "E", "The relative L2 error that each output may have", into_limit(budget.max_error));
  command.option("--min-agreement", "SHARE", "How often top-1 must agree with the float model's, such as 0.99",
                 into_limit(budget.min_agreement));
  command.option("--labels", "FILE", "Each sample's class, as a .npy or as text",
                 [&budget](const std::string& path) { budget.labels = quant::read_labels(path); });
  command.option("--max-drop", "SHARE", "How far accuracy against the labels may fall, such as 0.01",
                 into_limit(budget.max_drop));
  command.option("--holdout", "N", "Judge on the last N samples [a seeded choice of a quarter]",
                 [&trial](const std::string& text) {
                   uint64_t count = 0;
                   into(count, 1)(text);
                   trial.held_out = count;
                 });
  command.repeated("--exclude", "NAME", "Do not quantise this node, or this type of node", into(trial.excluded));
  command.option("--time-limit", "SECONDS",
                 fmt::format("Use fewer samples and trials to end within this [{}]",
                             std::isinf(trial.time_limit) ? "none" : fmt::format("{}", trial.time_limit)),
                 into(trial.time_limit));
  command.option("--threads", "N", "Threads to use [up to every available core]", into(trial.threads, 1));
  command.option("--seed", "N", "The seed of the split, and of generated inputs [0]", into(trial.seed));
  add_size_options(command, trial.sizes);
  add_image_options(command, trial.image);
  trial.progress = progress_printer();
}

}  // namespace strop::cli
