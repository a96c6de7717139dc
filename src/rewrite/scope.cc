#include "rewrite/scope.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ops/operator.h"
#include "rewrite/queries.h"

namespace strop {
namespace {

constexpr size_t kSampleBytes = 1024;
constexpr size_t kPlacesPerSize = 8;

size_t mix(size_t hash, size_t more) { return std::rotl((hash ^ more) * 0x9E3779B97F4A7C15U, 29); }

/// Each `depth` reads more: the type and shape, then a sample, then everything.
size_t hash_tensor(const Tensor& tensor, int depth) {
  const size_t type = XXH3_64bits_withSeed(tensor.shape().data(), tensor.rank() * sizeof(int64_t),
                                           static_cast<size_t>(tensor.dtype()) << 2 | static_cast<size_t>(depth));
  if (depth == 0 || !is_numeric(tensor.dtype())) return type;
  const size_t bytes = depth == 1 ? std::min(tensor.byte_size(), kSampleBytes) : tensor.byte_size();
  return XXH3_64bits_withSeed(tensor.bytes(), bytes, type);
}

/// The bytes of an attribute that is a number, a text or a list of numbers.
std::optional<std::string_view> plain_bytes(const Attribute::Payload& payload) {
  const auto view = [](const auto* data, size_t count) {
    return std::string_view(reinterpret_cast<const char*>(data), count * sizeof(*data));
  };
  if (const auto* integer = std::get_if<int64_t>(&payload)) return view(integer, 1);
  if (const auto* number = std::get_if<float>(&payload)) return view(number, 1);
  if (const auto* text = std::get_if<std::string>(&payload)) return *text;
  if (const auto* integers = std::get_if<Ints>(&payload)) return view(integers->data(), integers->size());
  if (const auto* numbers = std::get_if<std::vector<float>>(&payload)) return view(numbers->data(), numbers->size());
  return std::nullopt;
}

bool same_payload(const Attribute::Payload& a, const Attribute::Payload& b) {
  if (a.index() != b.index()) return false;
  if (const auto* tensor = std::get_if<Tensor>(&a)) return tensor->same_bits(std::get<Tensor>(b));
  if (const auto* texts = std::get_if<std::vector<std::string>>(&a)) {
    return *texts == std::get<std::vector<std::string>>(b);
  }
  return plain_bytes(a) && plain_bytes(a) == plain_bytes(b);
}

/// An unknown operator may be random, and so may anything inside a subgraph.
bool can_have_twin(const Node& node) { return node.op && !node.op->random && node.subgraphs().empty(); }

size_t hash_node(const Node& node) {
  size_t hash = std::hash<std::string>{}(node.op_type);
  const bool any_order = commutes(node);
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    hash += mix(mix(any_order ? 0 : i, 1), std::bit_cast<size_t>(node.input(i)));
  }
  for (const Attribute& attribute : node.attributes) {
    const auto* tensor = std::get_if<Tensor>(&attribute.value);
    hash += tensor != nullptr ? hash_tensor(*tensor, 1)
                              : std::hash<std::string_view>{}(plain_bytes(attribute.value).value_or(""));
  }
  return hash;
}

bool computes_all_of(const Node& twin, const Node& node) {
  if (twin.is_erased() || twin.op_type != node.op_type || twin.domain != node.domain || twin.version != node.version ||
      twin.attributes.size() != node.attributes.size() || twin.outputs().size() != node.outputs().size()) {
    return false;
  }
  if (!std::ranges::equal(twin.inputs(), node.inputs()) &&
      !(commutes(node) && commutes(twin) && twin.input(0) == node.input(1) && twin.input(1) == node.input(0))) {
    return false;
  }
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    if (is_read(node.output(i)) && twin.output(i) == nullptr) return false;
  }
  return std::all_of(node.attributes.begin(), node.attributes.end(), [&](const Attribute& attribute) {
    const Attribute* other = twin.attributes.find(attribute.name);
    return other != nullptr && same_payload(attribute.value, other->value);
  });
}

size_t hash_sizes(const Fact& fact) {
  size_t hash = mix(static_cast<size_t>(fact.dtype), fact.rank());
  for (const Dim& element : *fact.symbolic) hash = mix(hash, element.hash());
  return hash;
}

bool is_gone(const Value* value) { return value->producer() != nullptr && value->producer()->is_erased(); }

struct DimHash {
  size_t operator()(const Dim& dim) const { return dim.hash(); }
};

}  // namespace

// The tables are only looked up, never walked, so results do not depend on addresses. Each entry is checked when it is
// found, since its node may have been erased or rewired meanwhile.
struct Scope::Tables {
  /// In a large graph, freeing the entries one by one costs more than the sweep that made them.
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<const Node*, size_t> positions{&arena};
  std::pmr::unordered_map<size_t, Node*> nodes{&arena};
  /// Null where several constants share the hash, and a deeper one tells them apart.
  std::pmr::unordered_map<size_t, Value*> constants{&arena};
  std::pmr::unordered_set<const Value*> distinct_constants{&arena};
  std::pmr::unordered_map<size_t, Value*> sizes{&arena};
  std::pmr::unordered_map<Dim, std::vector<Place>, DimHash> elements{&arena};
  std::pmr::unordered_map<Dim, Place, DimHash> input_axes{&arena};
};

Scope::Scope(Graph& graph, Scope* outer) : graph_(graph), outer_(outer), tables_(std::make_unique<Tables>()) {
  tables_->positions.reserve(graph.nodes().size());
  for (const Node& node : graph.nodes()) tables_->positions.emplace(&node, tables_->positions.size());
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    Value* input = graph.inputs()[i];
    if (!input->fact.shape || graph.input_ports[i].is_optional) continue;
    for (int64_t axis = 0; axis < std::ssize(*input->fact.shape); ++axis) {
      tables_->input_axes.try_emplace(input->fact.dim(axis), Place{input, axis});
    }
  }
}

Scope::~Scope() = default;

void Scope::pass(Node& node) {
  if (can_have_twin(node)) tables_->nodes[hash_node(node)] = &node;
  for (Value* output : node.outputs()) {
    if (output == nullptr || !output->fact.symbolic || !output->fact.shape) continue;
    if (find_sizes(output->fact) == nullptr) tables_->sizes[hash_sizes(output->fact)] = output;
    if (output->fact.dtype != DType::kI64 || output->fact.rank() > 1) continue;
    const Dims& elements = *output->fact.symbolic;
    for (int64_t i = 0; i < std::ssize(elements); ++i) {
      if (elements[i].is_constant()) continue;
      std::vector<Place>& places = tables_->elements[elements[i]];
      std::erase_if(places, [](const Place& place) { return is_gone(place.value); });
      if (places.size() < kPlacesPerSize) places.push_back({output, i});
    }
  }
}

void Scope::note_added(const Node& node, const Node& place) {
  const size_t position = tables_->positions.at(&place);
  tables_->positions[&node] = position;
}

size_t Scope::position(const Node& node) const { return tables_->positions.at(&node); }

Node* Scope::twin_of(const Node& node) const {
  if (!can_have_twin(node)) return nullptr;
  const size_t hash = hash_node(node);
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->tables_->nodes.find(hash);
    if (found != scope->tables_->nodes.end() && computes_all_of(*found->second, node)) return found->second;
  }
  return nullptr;
}

Value* Scope::first_equal(Value* constant) {
  if (&constant->graph() != &graph_) return outer_ != nullptr ? outer_->first_equal(constant) : constant;
  if (is_container(constant->fact.dtype) || tables_->distinct_constants.contains(constant)) return constant;
  // A mapped weight is read only as far as it takes to tell it from the others.
  constexpr int kDeepest = 2;
  const Tensor& tensor = constant->fact.value;
  for (int depth = tensor.byte_size() <= kSampleBytes ? kDeepest : 0; depth <= kDeepest; ++depth) {
    Value*& entry = tables_->constants.try_emplace(hash_tensor(tensor, depth), constant).first->second;
    if (entry == nullptr) continue;
    if (!entry->is_constant() || entry->uses().empty()) entry = constant;
    if (entry == constant) break;
    if (entry->fact.value.same_bits(tensor)) return entry;
    if (depth == kDeepest) break;
    Value* earlier = std::exchange(entry, nullptr);
    tables_->constants.try_emplace(hash_tensor(earlier->fact.value, depth + 1), earlier);
  }
  tables_->distinct_constants.insert(constant);
  return constant;
}

Value* Scope::find_sizes(const Fact& fact) const {
  const size_t hash = hash_sizes(fact);
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->tables_->sizes.find(hash);
    if (found == scope->tables_->sizes.end() || is_gone(found->second)) continue;
    const Fact& other = found->second->fact;
    if (other.dtype == fact.dtype && other.shape == fact.shape && other.symbolic == fact.symbolic) return found->second;
  }
  return nullptr;
}

std::vector<Scope::Place> Scope::elements_equal_to(const Dim& size) const {
  std::vector<Place> places = outer_ != nullptr ? outer_->elements_equal_to(size) : std::vector<Place>();
  const auto found = tables_->elements.find(size);
  if (found == tables_->elements.end()) return places;
  for (const Place& place : found->second) {
    if (!is_gone(place.value) && place.value->fact.symbolic) places.push_back(place);
  }
  return places;
}

std::optional<Scope::Place> Scope::input_axis_of(const Dim& size) const {
  const auto found = tables_->input_axes.find(size);
  if (found != tables_->input_axes.end()) return found->second;
  return outer_ != nullptr ? outer_->input_axis_of(size) : std::nullopt;
}

}  // namespace strop
