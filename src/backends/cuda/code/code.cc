#include "backends/cuda/code/code.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace strop::cuda {
namespace {

constexpr int64_t kWidestAccess = 16;

Index offset_in(const View& view, const Position& position) { return offset_at(position, view.strides) + view.offset; }

int64_t widest_pack(DType dtype, int64_t most) { return std::min<int64_t>(most, kWidestAccess / size_of(dtype)); }

}  // namespace

std::string_view type_name(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kF32: return "float";
    case DType::kF64: return "double";
    case DType::kF16: return "f16";
    case DType::kBF16: return "bf16";
    case DType::kBool: return "bool";
    case DType::kI8: return "i8";
    case DType::kU8: return "u8";
    case DType::kI16: return "i16";
    case DType::kU16: return "u16";
    case DType::kI32: return "i32";
    case DType::kU32: return "u32";
    case DType::kI64: return "i64";
    case DType::kU64: return "u64";
    default: return size_of(dtype) == 1 ? "u8" : "";
  }
  // clang-format on
}

Scalar literal(double value, DType dtype) {
  const DType type = working_type(dtype);
  if (!is_float(type) || size_of(type) == 1) return literal(Tensor::scalar(type, value));
  if (type == DType::kF32) value = static_cast<float>(value);
  if (std::isnan(value)) return {fmt::format("{}(not_a_number())", type_name(type)), type};
  if (std::isinf(value)) return {fmt::format("{}({}infinity())", type_name(type), value < 0 ? "-" : ""), type};
  return {type == DType::kF32 ? fmt::format("({:.8e}f)", value) : fmt::format("({:.16e})", value), type};
}

Scalar literal(const Tensor& value) {
  // Kernels hold the types of under 8 bits, and the 8-bit floats, as their bits.
  if (type_name(value.dtype()) == "u8") return {fmt::format("u8({})", static_cast<int>(*value.bytes())), value.dtype()};
  if (is_float(value.dtype())) return literal(value.to_double(), value.dtype());
  return {fmt::format("{}({:#x}ull)", type_name(value.dtype()), static_cast<uint64_t>(value.to_int())), value.dtype()};
}

std::string number(int64_t value) { return fmt::format("N({})", value); }

void Code::include(std::string_view header) {
  const std::string directive = fmt::format("#include \"{}\"\n", header);
  if (includes_.find(directive) == std::string::npos) includes_ += directive;
}

void Code::member(std::string_view text) { add_line(text); }

void Code::add_line(std::string_view text) {
  members_.append(2 * scopes_.size() + 2, ' ').append(text).push_back('\n');
}

void Code::function(std::string_view signature, const std::function<void()>& body) {
  block(fmt::format("__device__ __forceinline__ {} const", signature), body);
}

void Code::block(std::string_view head, const std::function<void()>& body) {
  line("{} {{", head);
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
  add_line("}");
}

void Code::loop(int64_t count, const std::function<void(const Index&)>& body, std::string_view first, int64_t step) {
  const std::string name = new_name();
  reach_ = std::max(reach_, count + step);
  block(fmt::format("for (Idx {0} = {1}; {0} < {2}; {0} += {3})", name, first, number(count), step),
        [&] { body(Index::variable(name, count)); });
}

Geometry Code::for_each_thread(int64_t count, const std::function<void(const Index&)>& body) {
  // Small blocks spread little work over more multiprocessors.
  const int threads = count < (1 << 15) ? 128 : 256;
  reach_ = std::max(reach_, count + threads);
  function("void run()", [&] {
    line("const Idx thread = Idx(blockIdx.x) * {} + threadIdx.x;", threads);
    line("if (thread >= {}) return;", number(count));
    body(Index::variable("thread", count));
  });
  return {.blocks = {ceil_div(count, threads), 1, 1}, .threads = threads};
}

const std::string* Code::recall(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return &found->second;
  }
  return nullptr;
}

std::string Code::declare(std::string_view type, const std::string& expression) {
  const std::string key = fmt::format("{} {}", type, expression);
  if (const std::string* known = recall(key)) return *known;
  const std::string name = new_name();
  line("const {} {} = {};", type, name, expression);
  return scopes_.back()[key] = name;
}

Scalar Code::let(DType dtype, const std::string& expression) {
  return {declare(type_name(working_type(dtype)), expression), working_type(dtype)};
}

std::string Code::variable(DType dtype, std::string_view initial) {
  std::string name = new_name();
  line("{} {} = {};", type_name(working_type(dtype)), name, initial);
  return name;
}

Scalar Code::convert(const Scalar& value, DType dtype) {
  if (value.dtype == dtype) return value;
  return let(dtype, fmt::format("widen(convert<{}>({}))", type_name(dtype), value.text));
}

std::string Code::name_of_atom(const Index::Atom& atom) {
  if (atom.kind == Index::Atom::Kind::kVariable) return atom.name;
  const std::string key = std::to_string(atom.hash);
  if (const std::string* known = recall(key)) return *known;
  const char* operation = atom.kind == Index::Atom::Kind::kQuotient ? "quotient" : "remainder_of";
  const std::string name =
      declare("Idx", fmt::format("{}({}, {})", operation, text(atom.dividend), number(atom.divisor)));
  return scopes_.back()[key] = name;
}

std::string Code::text(const Index& index) {
  reach_ = std::max(reach_, index.max() - index.min() + std::abs(index.constant()));
  std::string sum;
  for (const auto& [atom, factor] : index.terms()) {
    sum += (sum.empty() ? "" : " + ") + name_of_atom(*atom) + (factor == 1 ? "" : " * " + number(factor));
  }
  if (sum.empty()) return number(index.constant());
  if (index.constant() != 0) sum += " + " + number(index.constant());
  return sum.find(' ') == std::string::npos ? sum : declare("Idx", sum);
}

Index Code::index(const std::string& expression, int64_t count) {
  reach_ = std::max(reach_, count);
  return Index::variable(declare("Idx", expression), count);
}

std::string Code::within(const Index& index, int64_t count) {
  if (index.min() >= 0 && index.max() < count) return {};
  if (index.max() < 0 || index.min() >= count) return "false";
  // Neighbours that lie on one side of each bound share the condition, and with it their load.
  int64_t step = lanes;
  while (!index.steps_by(step) || count % step != 0) step /= 2;
  return declare("bool", fmt::format("is_within({}, {})", text(index / step), number(count / step)));
}

std::string Code::both(const std::string& a, const std::string& b) {
  if (a == "false" || b == "false") return "false";
  return a.empty() || b.empty() ? a + b : declare("bool", fmt::format("{} && {}", a, b));
}

Scalar Code::when(const std::string& condition, const std::function<Scalar()>& compute, const Scalar& otherwise) {
  if (condition == "false") return otherwise;
  const std::string outer = std::exchange(condition_, both(condition_, condition));
  const Scalar value = compute();
  condition_ = outer;
  return condition.empty() ? value
                           : let(value.dtype, fmt::format("{} ? {} : {}", condition, value.text, otherwise.text));
}

void Code::require(const std::string& condition, uint32_t fault, std::string_view value) {
  if (condition.empty()) return;
  const std::string statement = fmt::format(
      "if ({}) report({}, {});", both(condition_, fmt::format("!({})", condition)), pointer(fault, true), value);
  if (recall(statement) == nullptr) add_line(statement);
  scopes_.back()[statement];
}

std::string Code::pointer(uint32_t buffer, bool writes) {
  auto found = std::ranges::find(accesses_, buffer, &Access::buffer);
  if (found == accesses_.end()) found = accesses_.insert(found, {buffer, false});
  found->writes |= writes;
  reach_ = std::max(reach_, buffers_[buffer].size);
  return fmt::format("p{}", found - accesses_.begin());
}

std::string Code::address(const View& view, const Position& position, bool writes) {
  return fmt::format("({} + {})", pointer(view.buffer, writes), text(offset_in(view, position)));
}

Scalar Code::load(const View& view, const Position& position) {
  const Index offset = offset_in(view, position);
  int64_t width = widest_pack(view.dtype, lanes);
  while (!offset.steps_by(width)) width /= 2;
  const int64_t lane = (offset % width).constant();
  const std::string pack = declare("auto", fmt::format("load<{}>({} + {}, {})", width, pointer(view.buffer),
                                                       text(offset - lane), condition_.empty() ? "true" : condition_));
  return let(view.dtype, fmt::format("widen({}.lanes[{}])", pack, lane));
}

void Code::store(const View& view, std::span<const Position> positions, std::span<const Scalar> values) {
  Position offsets;
  for (const Position& position : positions) offsets.push_back(offset_in(view, position));
  for (size_t first = 0, width = 0; first < values.size(); first += width) {
    const auto is_pack = [&](int64_t count) {
      for (int64_t i = 1; i < count; ++i) {
        if (offsets[first + i] != offsets[first] + i) return false;
      }
      return offsets[first].steps_by(count) && offsets[first].constant() % count == 0;
    };
    width = widest_pack(view.dtype, static_cast<int64_t>(std::bit_floor(values.size() - first)));
    while (!is_pack(static_cast<int64_t>(width))) width /= 2;
    std::string arguments;
    for (const Scalar& value : values.subspan(first, width)) arguments += ", " + value.text;
    line("store({} + {}{});", pointer(view.buffer, true), text(offsets[first]), arguments);
  }
}

void Code::store(const View& view, const Position& position, const Scalar& value) {
  store(view, {&position, 1}, {&value, 1});
}

Launch Code::finish(const Geometry& geometry, int blocks_per_multiprocessor) && {
  // A template may step a tile past the end before it compares.
  constexpr int64_t kLargestNarrow = int64_t{1} << 30;
  std::string source = fmt::format("#define WIDE_INDICES {:d}\n#include \"prelude.cuh\"\n{}\nstruct Op {{\n",
                                   reach_ > kLargestNarrow, includes_);
  constexpr size_t kLargestPrefetched = 128 << 10;
  std::string prefetches;
  for (size_t i = 0; i < accesses_.size(); ++i) {
    const Buffer& buffer = buffers_[accesses_[i].buffer];
    source += fmt::format("  {}{}* p{};\n", accesses_[i].writes ? "" : "const ", type_name(buffer.dtype), i);
    if (buffer.constant && buffer.constant->is_shared && buffer.bytes() <= kLargestPrefetched)
      prefetches += fmt::format("  prefetch_whole(op.p{}, {});\n", i, buffer.bytes());
  }
  if (!prefetches.empty())
    prefetches = fmt::format("INLINE void prefetch_weights(const Op& op) {{\n{}}}\n\n", prefetches);
  const std::string occupancy = blocks_per_multiprocessor > 0 ? fmt::format(", {}", blocks_per_multiprocessor) : "";
  source += fmt::format("  SIZES\n{}}};\n\n{}KERNEL({}{})\n", members_, prefetches, geometry.threads, occupancy);
  return {std::move(source), std::move(accesses_), geometry};
}

}  // namespace strop::cuda
