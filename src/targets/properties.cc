#include "targets/properties.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "targets/condition.h"

namespace strop {
namespace {

constexpr size_t kItemsShown = 8;

void add(Items& items, int64_t number) { items.emplace_back(static_cast<double>(number)); }

void read_type(const Value& value, Items& items) {
  if (value.fact.dtype == DType::kUndefined) throw Unknown{};
  items.emplace_back(std::string(name_of(value.fact.dtype)));
}

void read_rank(const Value& value, Items& items) { add(items, std::ssize(value.fact.dims())); }

void read_squeezed_rank(const Value& value, Items& items) {
  add(items, std::ranges::count_if(value.fact.dims(), [](const Dim& dim) { return dim != 1; }));
}

void read_shape(const Value& value, Items& items) {
  for (const Dim& dim : value.fact.dims()) add(items, dim.value());
}

void read_size(const Value& value, Items& items) { add(items, value.fact.size().value()); }
void read_static(const Value& value, Items& items) { add(items, value.fact.has_static_shape() ? 1 : 0); }
void read_constant(const Value& value, Items& items) { add(items, value.fact.known_value() ? 1 : 0); }
void read_present(const Value& /*value*/, Items& items) { add(items, 1); }

void read_value(const Value& value, Items& items) {
  const Tensor tensor = value.fact.known_value();
  if (!tensor || !is_numeric(tensor.dtype())) throw Unknown{};
  for (const double number : tensor.to_doubles()) items.emplace_back(number);
}

void read_producer(const Value& value, Items& items) {
  items.emplace_back(value.producer() != nullptr ? operator_name(*value.producer()) : "none");
}

void read_readers(const Value& value, Items& items) {
  for (const Use& use : value.uses()) items.emplace_back(use.node->is_sink() ? "none" : operator_name(*use.node));
}

using Kind = TermKind;
constexpr Property kProperties[] = {
    {"type", Kind::kType, read_type},
    {"rank", Kind::kNumber, read_rank},
    {"squeezed_rank", Kind::kNumber, read_squeezed_rank},
    {"shape", Kind::kNumber, read_shape},
    {"size", Kind::kNumber, read_size},
    {"static", Kind::kTest, read_static},
    {"constant", Kind::kTest, read_constant},
    {"present", Kind::kTest, read_present},
    {"value", Kind::kNumber, read_value},
    {"producer", Kind::kOperator, read_producer},
    {"readers", Kind::kOperator, read_readers},
};

/// The double that the float's shortest spelling stands for, so that an attribute of 0.1 equals the literal 0.1.
double as_written(float number) {
  const std::string text = fmt::format("{}", number);
  double result = number;
  std::from_chars(text.data(), text.data() + text.size(), result);
  return result;
}

}  // namespace

const Property& find_property(std::string_view name) {
  std::string names;
  for (const Property& property : kProperties) {
    if (property.name == name) return property;
    names += fmt::format("{}, ", property.name);
  }
  fail("'{}' is not one of {}dim and attr", name, names);
}

OperandChoice::OperandChoice(std::string_view word) {
  if (word == "all") return;
  side_ = word.starts_with("in") ? Side::kInput : Side::kOutput;
  const std::string_view prefix = side_ == Side::kInput ? "in" : "out";
  const std::string_view digits = word.starts_with(prefix) ? word.substr(prefix.size()) : std::string_view();
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index_);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail("'{}' is not an operand, such as in0, out1 or all", word);
  }
}

std::vector<const Value*> OperandChoice::of(const Node& node) const {
  std::vector<const Value*> values;
  if (side_ == Side::kAll) {
    for (const Value* input : node.inputs()) {
      if (input != nullptr && !input->fact.known_value()) values.push_back(input);
    }
    values.insert(values.end(), node.outputs().begin(), node.outputs().end());
  } else {
    values.push_back(side_ == Side::kInput ? node.input(index_) : node.output(index_));
  }
  std::erase(values, nullptr);
  return values;
}

Items attribute_items(const Node& node, std::string_view name) {
  const Attribute* attribute = node.attributes.find(name);
  if (attribute == nullptr) return {};
  Items items;
  if (const auto* integer = std::get_if<int64_t>(&attribute->value)) {
    add(items, *integer);
  } else if (const auto* integers = std::get_if<Ints>(&attribute->value)) {
    for (const int64_t each : *integers) add(items, each);
  } else if (const auto* number = std::get_if<float>(&attribute->value)) {
    items.emplace_back(as_written(*number));
  } else if (const auto* numbers = std::get_if<std::vector<float>>(&attribute->value)) {
    for (const float each : *numbers) items.emplace_back(as_written(each));
  } else if (const auto* text = std::get_if<std::string>(&attribute->value)) {
    items.emplace_back(*text);
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute->value)) {
    items.assign(texts->begin(), texts->end());
  } else {
    throw Unknown{};
  }
  return items;
}

std::string describe(const Items& items) {
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), kItemsShown); ++i) {
    const auto* number = std::get_if<double>(&items[i]);
    text += (i > 0 ? ", " : "") + (number != nullptr ? fmt::format("{}", *number) : std::get<std::string>(items[i]));
  }
  return items.size() > kItemsShown ? text + ", ..." : text;
}

}  // namespace strop
