#include "session/ranges.h"

#include <algorithm>
#include <bit>
#include <map>
#include <random>
#include <set>

#include "base/error.h"

namespace strop {
namespace {

// Each is planned as the model loads.
constexpr size_t kMostSamples = 512;

struct Variable {
  int64_t min, opt, max;
  /// Its inputs and axes.
  std::vector<std::pair<size_t, size_t>> places;
};

void check_range(const Port& port, const ShapeRange& range) {
  const size_t rank = range.opt.size();
  bool fits =
      range.min.size() == rank && range.max.size() == rank && (!port.declared.shape || port.declared.rank() == rank);
  for (size_t axis = 0; fits && axis < rank; ++axis) {
    if (range.min[axis] < 0 || range.min[axis] > range.opt[axis] || range.opt[axis] > range.max[axis]) {
      fail("the range of input '{}' must have 0 <= min <= opt <= max, but axis {} has {}, {} and {}", port.name, axis,
           range.min[axis], range.opt[axis], range.max[axis]);
    }
    const Dim declared = port.declared.shape ? port.declared.dims()[axis] : Dim::unknown();
    fits = !declared.is_constant() || (range.min[axis] == declared.value() && range.max[axis] == declared.value());
  }
  if (!fits) {
    fail("the range of input '{}' is {} to {}, but the model takes {}", port.name, to_string(range.min),
         to_string(range.max), describe(port.declared));
  }
}

/// Kernels differ by small sizes, by divisibility and by how many tiles a size fills, so those are drawn often.
int64_t draw(const Variable& variable, std::mt19937_64& random) {
  const auto up_to = [&](int64_t most) { return static_cast<int64_t>(random() % (static_cast<uint64_t>(most) + 1)); };
  const int64_t any = variable.min + up_to(variable.max - variable.min);
  const int64_t step = int64_t{1} << up_to(std::bit_width(static_cast<uint64_t>(any)));
  const int64_t choices[] = {any,          any / step * step, step + up_to(2) - 1, variable.min + up_to(8),
                             variable.opt, variable.max};
  return std::clamp(choices[up_to(std::ssize(choices) - 1)], variable.min, variable.max);
}

std::vector<Ints> sample_sizes(const std::vector<Variable>& variables) {
  std::vector<Ints> samples;
  std::set<Ints> seen;
  const auto add = [&](const auto& size_of_variable) {
    Ints sizes;
    for (size_t i = 0; i < variables.size(); ++i) sizes.push_back(size_of_variable(i));
    if (seen.insert(sizes).second) samples.push_back(std::move(sizes));
  };
  for (const auto bound : {&Variable::opt, &Variable::max, &Variable::min})
    add([&](size_t i) { return variables[i].*bound; });

  Shape counts;
  double all = 1;
  for (const Variable& variable : variables)
    all *= static_cast<double>(counts.emplace_back(variable.max - variable.min + 1));
  if (Ints index(counts.size()); all <= kMostSamples) {
    do {
      add([&](size_t i) { return variables[i].min + index[i]; });
    } while (next_index(index, counts));
    return samples;
  }
  std::mt19937_64 random;
  while (samples.size() < kMostSamples) add([&](size_t i) { return draw(variables[i], random); });
  return samples;
}

}  // namespace

std::vector<std::vector<Fact>> sample_ranges(const std::vector<Port>& inputs, const std::vector<ShapeRange>& ranges) {
  for (const ShapeRange& range : ranges) {
    if (std::ranges::count(inputs, range.input, &Port::name) == 0)
      fail("a range is given for '{}', but the model has no such input", range.input);
    if (std::ranges::count(ranges, range.input, &ShapeRange::input) > 1) fail("input '{}' has two ranges", range.input);
  }
  std::vector<Fact> facts;
  std::map<std::tuple<std::string, int64_t, int64_t, int64_t>, Variable> by_name;
  for (const Port& port : inputs) {
    const auto range = std::ranges::find(ranges, port.name, &ShapeRange::input);
    if (range == ranges.end()) {
      facts.push_back(port.default_value ? Fact::of(port.default_value).type() : port.declared.type());
      if (!facts.back().has_static_shape())
        fail("input '{}' is {}, so it needs a range too", port.name, describe(port.declared));
      continue;
    }
    check_range(port, *range);
    for (size_t axis = 0; axis < range->opt.size(); ++axis) {
      const int64_t min = range->min[axis], opt = range->opt[axis], max = range->max[axis];
      if (min == max) continue;
      const std::string name(port.declared.shape ? port.declared.dims()[axis].name() : "");
      const auto key = std::tuple(name.empty() ? fmt::format("#{}", axis) : name, min, opt, max);
      by_name.try_emplace(key, Variable{min, opt, max}).first->second.places.emplace_back(facts.size(), axis);
    }
    facts.emplace_back(port.declared.dtype, to_dims(range->opt));
  }
  std::vector<Variable> variables;
  for (const auto& [key, variable] : by_name) variables.push_back(variable);

  std::vector<std::vector<Fact>> samples;
  for (const Ints& sizes : sample_sizes(variables)) {
    for (size_t i = 0; i < variables.size(); ++i) {
      for (const auto& [input, axis] : variables[i].places) (*facts[input].shape)[axis] = sizes[i];
    }
    samples.push_back(facts);
  }
  return samples;
}

}  // namespace strop
