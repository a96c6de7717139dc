#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"

namespace strop {

class Graph;

/// An attribute that Strop only carries along, such as a type: the whole encoded `AttributeProto`.
struct OpaqueAttribute {
  std::string encoded;
};

/// In a function's body, the value of the caller's attribute `name`. `type` is an `AttributeProto.AttributeType`.
struct AttributeReference {
  std::string name;
  int type = 0;
};

struct Attribute {
  using Payload = std::variant<int64_t, float, std::string, Tensor, Ints, std::vector<float>, std::vector<std::string>,
                               std::shared_ptr<Graph>, OpaqueAttribute, AttributeReference>;
  std::string name;
  Payload value;
};

/// A node's attributes, in the file's order. Asking for one with the wrong type fails.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> list) : list_(list) {}

  auto begin() const { return list_.begin(); }
  auto end() const { return list_.end(); }
  size_t size() const { return list_.size(); }

  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  void set(std::string name, Attribute::Payload value);
  void erase(std::string_view name);

  /// Fails if the attribute is absent.
  template <typename T>
  const T& get(std::string_view name) const {
    const Attribute* attribute = find(name);
    const T* value = attribute != nullptr ? std::get_if<T>(&attribute->value) : nullptr;
    if (value == nullptr) fail_to_get(name);
    return *value;
  }

  int64_t integer(std::string_view name, int64_t absent) const;
  bool flag(std::string_view name, bool absent = false) const { return integer(name, absent ? 1 : 0) != 0; }
  float number(std::string_view name, float absent) const;
  std::string text(std::string_view name, std::string_view absent) const;
  /// These three are empty where the attribute is absent.
  Ints integers(std::string_view name) const;
  std::vector<float> numbers(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  /// The position of a text attribute among `choices`, the first of which is its default. Any other text fails.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Graph& graph(std::string_view name) const { return *get<std::shared_ptr<Graph>>(name); }

 private:
  [[noreturn]] void fail_to_get(std::string_view name) const;

  std::vector<Attribute> list_;
};

}  // namespace strop
