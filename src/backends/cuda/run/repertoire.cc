#include "backends/cuda/run/repertoire.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace strop::cuda {
namespace {

/// A source with `N()` for each number.
struct Skeleton {
  explicit Skeleton(std::string_view source) {
    for (size_t at = source.find("N("); at != std::string_view::npos; at = source.find("N(")) {
      const bool is_whole_word = at == 0 || (std::isalnum(source[at - 1]) == 0 && source[at - 1] != '_');
      text += source.substr(0, at + 2);
      source.remove_prefix(at + 2);
      int64_t value = 0;
      const auto [end, error] = std::from_chars(source.data(), source.data() + source.size(), value);
      if (!is_whole_word || error != std::errc()) continue;
      source.remove_prefix(end - source.data());
      numbers.push_back(value);
      places.push_back(text.size());
    }
    text += source;
  }

  std::string text;
  Ints numbers;
  std::vector<size_t> places;
};

std::string with_parameters(const Skeleton& skeleton, const std::vector<int>& parameters) {
  std::string source;
  size_t copied = 0;
  for (size_t i = 0; i < parameters.size(); ++i) {
    source.append(skeleton.text, copied, skeleton.places[i] - copied);
    source += parameters[i] < 0 ? std::to_string(skeleton.numbers[i]) : fmt::format("sizes[{}]", parameters[i]);
    copied = skeleton.places[i];
  }
  source.append(skeleton.text, copied);
  const int count = parameters.empty() ? 0 : std::ranges::max(parameters) + 1;
  constexpr std::string_view kMarker = "SIZES";
  return count == 0 ? source
                    : source.replace(source.find(kMarker), kMarker.size(), fmt::format("i64 sizes[{}];", count));
}

}  // namespace

void Repertoire::learn(const Schedule& schedule) {
  for (const Step& step : schedule.steps) {
    for (const Launch& launch : step.candidates[0].launches) {
      Skeleton skeleton(launch.source);
      Family& family = families_[{step.key, std::move(skeleton.text)}];
      if (family.rows.empty()) family.example = launch;
      family.rows.push_back(std::move(skeleton.numbers));
    }
  }
}

std::vector<Launch> Repertoire::finish() {
  std::vector<Launch> launches;
  for (auto& [key, family] : families_) {
    // Numbers that were always equal share a parameter.
    std::map<Ints, int> columns;
    for (size_t i = 0; i < family.rows[0].size(); ++i) {
      Ints column;
      for (const Ints& row : family.rows) column.push_back(row[i]);
      const bool is_fixed = std::ranges::count(column, column[0]) == std::ssize(column);
      family.parameters.push_back(is_fixed ? -1 : columns.try_emplace(column, columns.size()).first->second);
    }
    family.rows.resize(1);
    family.example.source = with_parameters(Skeleton(family.example.source), family.parameters);
    launches.push_back(family.example);
  }
  return launches;
}

size_t Repertoire::apply(Schedule& schedule) const {
  const auto serves = [](const Family& family, const Ints& numbers, Ints& sizes) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      const int parameter = family.parameters[i];
      if (parameter == std::ssize(sizes)) sizes.push_back(numbers[i]);
      if (numbers[i] != (parameter < 0 ? family.rows[0][i] : sizes[parameter])) return false;
    }
    return true;
  };
  size_t missed = 0;
  for (Step& step : schedule.steps) {
    for (Launch& launch : step.candidates[0].launches) {
      const Skeleton skeleton(launch.source);
      const auto found = families_.find({step.key, skeleton.text});
      if (Ints sizes; found != families_.end() && serves(found->second, skeleton.numbers, sizes)) {
        launch.source = found->second.example.source;
        launch.sizes = std::move(sizes);
      } else {
        ++missed;
      }
    }
  }
  return missed;
}

}  // namespace strop::cuda
