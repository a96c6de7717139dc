#include "verify/sizes.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/cancel.h"
#include "ops/infer.h"
#include "ops/window.h"

namespace strop {
namespace {

constexpr int kMaxRounds = 6;
constexpr int kMaxRefusals = 24;
/// Inferred nodes, over all candidates: a few seconds.
constexpr size_t kMaxWork = 2'000'000;

enum class Role { kBatch, kImage, kVolume, kAudio, kSequence, kPast, kTotal };

struct FreeDim {
  std::string name;
  Role role;
};

/// A size for each free dimension.
using Choice = Ints;

/// The sizes to try for a role. The first three belong to the size classes, in their order.
Ints ladder(Role role) {
  switch (role) {
    case Role::kBatch:
      return {1, 1, 2, 3, 4, 8, 16, 32};
    case Role::kImage:
      return {224, 64, 96, 128, 256, 32, 384, 512, 640, 28, 48, 299};
    case Role::kVolume:
      return {64, 16, 32, 8, 96, 128};
    case Role::kAudio:
      return {16000, 4096, 3000, 512, 576, 256, 1536, 160, 480, 1024, 48000};
    case Role::kPast:
      return {127, 5, 2, 1, 0};
    case Role::kSequence:
    case Role::kTotal:
      break;
  }
  return {128, 8, 5, 1, 2, 3, 4, 16, 32, 64, 77, 256, 512, 1024};
}

Role guess_role(const Port& port, size_t axis) {
  const Dims& dims = port.declared.dims();
  const std::string_view name = dims[axis].name();
  const bool real = is_float(port.declared.dtype);
  if (mentions(name, {"batch"}) || name == "N" || name == "B") return Role::kBatch;
  if (mentions(name, {"total", "+"})) return Role::kTotal;
  if (mentions(name, {"past", "cache"})) return Role::kPast;
  if (mentions(name, {"height", "width"})) return Role::kImage;
  if (axis == 0 && dims.size() > 1) return mentions(name, {"seq", "len", "time"}) ? Role::kSequence : Role::kBatch;
  if (mentions(port.name, {"past", "cache"})) return Role::kPast;
  // A recurrent state is [layers, batch, hidden].
  if (dims.size() == 3 && axis == 1 && dims[0].is_constant() && dims[0] != 1 && real) return Role::kBatch;
  if (dims.size() >= 4) {
    const auto free = std::count_if(dims.begin() + 1, dims.end(), [](const Dim& dim) { return !dim.is_constant(); });
    return free >= 3 ? Role::kVolume : Role::kImage;
  }
  const bool sounds = mentions(name, {"sample", "audio"}) || mentions(port.name, {"audio", "wav", "pcm", "speech"});
  return real && sounds && axis + 1 == dims.size() ? Role::kAudio : Role::kSequence;
}

/// A window that fits nowhere is legal to inference, but says that the input is too small.
bool starves(const Node& node) {
  if (node.as<Conv>() == nullptr && node.as<Pool>() == nullptr) return false;
  return node.output() != nullptr && node.output()->fact.shape && node.output()->fact.size() == 0;
}

class Search {
 public:
  Search(Graph& graph, const FixedSizes& fixed) : graph_(graph), fixed_(fixed) {
    // A vector says least about its dimension, so other inputs name the role first.
    for (const bool vectors : {false, true}) {
      for (size_t i = 0; i < graph.input_ports.size(); ++i) {
        if (is_open(i) && (graph.input_ports[i].declared.rank() == 1) == vectors) add_free_dims(graph.input_ports[i]);
      }
    }
  }

  bool run(SizeClass size_class, const SizeJudge& accept) {
    Choice best = first_guess(size_class);
    size_t best_progress = 0;
    int refusals = 0;
    std::set<Choice> seen;
    std::vector<Choice> candidates = {best};
    for (int round = 0; round < kMaxRounds; ++round) {
      for (const Choice& choice : candidates) {
        if (work_ > kMaxWork || refusals == kMaxRefusals || !seen.insert(choice).second) continue;
        const size_t progress = apply(choice);
        if (progress == graph_.nodes().size()) {
          if (accept(assumed(choice))) return true;
          ++refusals;
        }
        if (progress > best_progress) std::tie(best, best_progress) = std::tie(choice, progress);
      }
      candidates = neighbours(best);
    }
    if (refusals > 0) return false;
    apply(best);
    return accept(assumed(best));
  }

 private:
  bool is_open(size_t input) const {
    const Port& port = graph_.input_ports[input];
    return !fixed_.shapes[input] && !port.default_value && port.declared.shape;
  }

  static std::string name_of(const Port& port, size_t axis) {
    const std::string_view name = port.declared.dims()[axis].name();
    return name.empty() ? fmt::format("{}[{}]", port.name, axis) : std::string(name);
  }

  void add_free_dims(const Port& port) {
    for (size_t axis = 0; axis < port.declared.rank(); ++axis) {
      const std::string name = name_of(port, axis);
      if (port.declared.dims()[axis].is_constant() || fixed_.dims.contains(name)) continue;
      if (positions_.emplace(name, free_.size()).second) free_.push_back({name, guess_role(port, axis)});
    }
  }

  /// The size of the first dimension of that role, whether it is free or the user fixed it.
  std::optional<int64_t> size_of(Role role, const Choice& choice) const {
    for (size_t i = 0; i < graph_.input_ports.size(); ++i) {
      const Port& port = graph_.input_ports[i];
      if (port.default_value || !port.declared.shape) continue;
      for (size_t axis = 0; axis < port.declared.rank(); ++axis) {
        if (!port.declared.dims()[axis].is_constant() && guess_role(port, axis) == role) return shape(i, choice)[axis];
      }
    }
    return std::nullopt;
  }

  Choice first_guess(SizeClass size_class) const {
    Choice choice;
    std::map<Role, int64_t> earlier;
    for (const auto& [name, role] : free_) {
      const int64_t rank = earlier[role]++;
      int64_t size = ladder(role)[static_cast<size_t>(size_class)];
      if (size_class == SizeClass::kSmallUneven && role == Role::kImage) size -= 32 * (rank % 2);
      if (size_class == SizeClass::kSmallUneven && role == Role::kSequence) size += 2 * (rank % 4);
      choice.push_back(size);
    }
    // With a cache, the typical call decodes one token.
    const auto tokens = std::ranges::find(free_, Role::kSequence, &FreeDim::role);
    if (size_class == SizeClass::kTypical && size_of(Role::kPast, choice) && tokens != free_.end()) {
      choice[tokens - free_.begin()] = 1;
    }
    return with_totals(choice);
  }

  Choice with_totals(Choice choice) const {
    const int64_t sequence = size_of(Role::kSequence, choice).value_or(1);
    const std::optional<int64_t> past = size_of(Role::kPast, choice);
    const std::optional<int64_t> total = size_of(Role::kTotal, choice);
    if (!past || !total) return choice;
    const bool total_is_free = std::ranges::count(free_, Role::kTotal, &FreeDim::role) > 0;
    return total_is_free ? with_role(choice, Role::kTotal, checked_add(*past, sequence))
                         : with_role(choice, Role::kPast, std::max<int64_t>(*total - sequence, 0));
  }

  Choice with_role(Choice choice, Role role, int64_t size) const {
    for (size_t i = 0; i < free_.size(); ++i) {
      if (free_[i].role == role) choice[i] = size;
    }
    return choice;
  }

  /// The likeliest changes come first: a whole role at once, then one dimension tied to others, then one alone.
  std::vector<Choice> neighbours(const Choice& choice) const {
    std::vector<Choice> found = {with_role(choice, Role::kBatch, 1)};
    const auto add_role = [&](Role role, Role sizes) {
      for (const int64_t size : ladder(sizes)) found.push_back(with_totals(with_role(choice, role, size)));
    };
    for (const Role role : {Role::kImage, Role::kVolume, Role::kAudio, Role::kPast}) add_role(role, role);
    const auto add_one = [&](size_t i, int64_t size) { found.emplace_back(choice)[i] = size; };
    std::set<int64_t> sizes(choice.begin(), choice.end());
    for (const auto& [name, size] : fixed_.dims) sizes.insert(size);
    add_role(Role::kSequence, Role::kSequence);
    add_role(Role::kSequence, Role::kAudio);
    constexpr size_t kMaxSingles = 16;
    for (size_t i = 0; i < std::min(free_.size(), kMaxSingles); ++i) {
      for (const int64_t a : sizes) {
        add_one(i, a);
        for (const int64_t b : sizes) add_one(i, checked_add(a, b));
      }
    }
    add_role(Role::kBatch, Role::kBatch);
    for (size_t i = 0; i < std::min(free_.size(), kMaxSingles); ++i) {
      for (const int64_t size : ladder(free_[i].role)) add_one(i, size);
      for (const int64_t channels : {1, 3, 4}) add_one(i, channels);
    }
    return found;
  }

  Shape shape(size_t input, const Choice& choice) const {
    if (fixed_.shapes[input]) return *fixed_.shapes[input];
    const Port& port = graph_.input_ports[input];
    Shape sizes;
    for (const Dim& dim : port.declared.dims()) {
      if (dim.is_constant()) {
        sizes.push_back(dim.value());
      } else if (const std::string name = name_of(port, sizes.size()); fixed_.dims.contains(name)) {
        sizes.push_back(fixed_.dims.at(name));
      } else {
        sizes.push_back(choice[positions_.at(name)]);
      }
    }
    return sizes;
  }

  /// Returns how many nodes take these sizes before one refuses.
  size_t apply(const Choice& choice) {
    check_cancelled();
    for (size_t i = 0; i < graph_.input_ports.size(); ++i) {
      if (fixed_.shapes[i] || is_open(i)) graph_.inputs()[i]->fact.shape = to_dims(shape(i, choice));
    }
    size_t progress = 0;
    try {
      for (Node& node : graph_.nodes()) {
        infer(node);
        if (starves(node)) break;
        ++progress;
      }
    } catch (const Error&) {  // The run reports it, if no other choice does better.
    }
    work_ += progress + 1;
    return progress;
  }

  std::vector<AssumedSize> assumed(const Choice& choice) const {
    std::vector<AssumedSize> sizes;
    for (size_t i = 0; i < free_.size(); ++i) sizes.push_back({free_[i].name, choice[i]});
    return sizes;
  }

  Graph& graph_;
  const FixedSizes& fixed_;
  std::vector<FreeDim> free_;
  std::map<std::string, size_t> positions_;
  size_t work_ = 0;
};

}  // namespace

bool search_sizes(Graph& graph, const FixedSizes& fixed, SizeClass size_class, const SizeJudge& accept) {
  return Search(graph, fixed).run(size_class, accept);
}

bool mentions(std::string_view name, std::initializer_list<std::string_view> words) {
  std::string lower(name);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return std::ranges::any_of(words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

}  // namespace strop
