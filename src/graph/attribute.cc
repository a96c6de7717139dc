#include "graph/attribute.h"

#include <algorithm>

namespace strop {
namespace {

template <typename T>
T get_or(const Attributes& attributes, std::string_view name, T absent = {}) {
  return attributes.has(name) ? attributes.get<T>(name) : absent;
}

}  // namespace

const Attribute* Attributes::find(std::string_view name) const {
  for (const Attribute& attribute : list_) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

void Attributes::set(std::string name, Attribute::Payload value) {
  if (const Attribute* existing = find(name)) {
    list_[existing - list_.data()].value = std::move(value);
  } else {
    list_.push_back({std::move(name), std::move(value)});
  }
}

void Attributes::erase(std::string_view name) {
  if (const Attribute* existing = find(name)) list_.erase(list_.begin() + (existing - list_.data()));
}

int64_t Attributes::integer(std::string_view name, int64_t absent) const { return get_or(*this, name, absent); }
float Attributes::number(std::string_view name, float absent) const { return get_or(*this, name, absent); }
std::string Attributes::text(std::string_view name, std::string_view absent) const {
  return get_or(*this, name, std::string(absent));
}
Ints Attributes::integers(std::string_view name) const { return get_or<Ints>(*this, name); }
std::vector<float> Attributes::numbers(std::string_view name) const { return get_or<std::vector<float>>(*this, name); }
std::vector<std::string> Attributes::texts(std::string_view name) const {
  return get_or<std::vector<std::string>>(*this, name);
}

int Attributes::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string chosen = text(name, *choices.begin());
  const auto* found = std::find(choices.begin(), choices.end(), chosen);
  if (found == choices.end()) fail("attribute '{}' has the unknown value '{}'", name, chosen);
  return static_cast<int>(found - choices.begin());
}

void Attributes::fail_to_get(std::string_view name) const {
  fail("attribute '{}' {}", name, has(name) ? "has the wrong type" : "is required");
}

}  // namespace strop
