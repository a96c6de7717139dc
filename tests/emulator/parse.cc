#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <unordered_map>

#include "ptx.h"

namespace emulator {
namespace {

using Flow = Instruction::Flow;

std::optional<Type> type_named(std::string_view name) {
  using enum Type;
  static const std::map<std::string_view, Type> types = {
      {"pred", kPred}, {"s8", kS8},     {"u8", kU8},   {"b8", kU8},       {"s16", kS16},
      {"u16", kU16},   {"b16", kU16},   {"s32", kS32}, {"u32", kU32},     {"b32", kU32},
      {"s64", kS64},   {"u64", kU64},   {"b64", kU64}, {"f16", kF16},     {"bf16", kBF16},
      {"f32", kF32},   {"tf32", kTF32}, {"f64", kF64}, {"f16x2", kF16x2}, {"bf16x2", kBF16x2}};
  const auto found = types.find(name);
  return found != types.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<std::string_view> tokens_of(std::string_view text) {
  const auto is_word = [&](size_t i) {
    return i < text.size() && (std::isalnum(text[i]) || std::strchr("_$%.", text[i]) != nullptr ||
                               (text[i] == ':' && (text[i - 1] == ':' || text.substr(i, 2) == "::")));
  };
  std::vector<std::string_view> tokens;
  for (size_t i = 0, end = 0; i < text.size(); i = end) {
    end = i + 1;
    if (text.substr(i, 2) == "//") {
      end = std::min(text.find('\n', i), text.size());
    } else if (!std::isspace(text[i])) {
      while (is_word(i) && is_word(end)) ++end;
      tokens.push_back(text.substr(i, end - i));
    }
  }
  return tokens;
}

uint64_t number_in(std::string_view token) {
  const bool is_float = token.size() > 2 && token[0] == '0' && std::strchr("fFdD", token[1]) != nullptr;
  return is_float ? std::stoull(std::string(token.substr(2)), nullptr, 16)
                  : std::stoull(std::string(token), nullptr, 0);
}

size_t aligned(size_t offset, size_t alignment) { return (offset + alignment - 1) / alignment * alignment; }

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokens_of(text)) {
    int slot = 0;
    for (const char* name : {"%tid", "%ntid", "%ctaid", "%nctaid"}) {
      for (const char axis : {'x', 'y', 'z'}) scopes_[0][fmt::format("{}.{}", name, axis)] = {slot++};
    }
    scopes_[0]["%laneid"] = {kLaneId};
    scopes_[0]["_"] = {kSink};
  }

  Module parse() && {
    while (position_ < tokens_.size()) top_level();
    for (const auto& [at, labels] : jumps_) {
      for (const std::string& label : labels) {
        const auto list = label_lists_.find(label);
        for (const std::string& each : list != label_lists_.end() ? list->second : std::vector{label})
          module_.code[at].targets.push_back(labels_.at(each));
      }
    }
    for (const auto& [name, function] : functions_) {
      for (const int exit : function.exits) module_.code[exit].targets = function.returns;
    }
    module_.shared_bytes = aligned(module_.shared_bytes, 1024);
    if (dynamic_shared_) module_.constants[~*dynamic_shared_].fill(module_.shared_bytes);
    return std::move(module_);
  }

 private:
  struct Symbol {
    Slot slot;
    Space space = Space::kGeneric;
    size_t bytes = 0;
  };
  /// None is recursive, so each has one frame, and one register that says which call to return to.
  struct Function {
    std::vector<Symbol> results;
    std::vector<Symbol> parameters;
    Slot caller = 0;
    std::vector<int> exits;
    std::vector<int> returns;
  };

  std::string_view peek(size_t ahead = 0) const {
    return position_ + ahead < tokens_.size() ? tokens_[position_ + ahead] : ";";
  }
  std::string_view next() { return tokens_.at(position_++); }
  bool take(std::string_view token) { return peek() == token && position_ < tokens_.size() && ++position_ != 0; }
  void skip_past(std::string_view token) {
    while (next() != token) {
    }
  }

  Slot constant(uint64_t value) {
    const auto [entry, is_new] = constants_.try_emplace(value, ~static_cast<Slot>(module_.constants.size()));
    if (is_new) module_.constants.emplace_back().fill(value);
    return entry->second;
  }

  void top_level() {
    const std::string_view word = peek();
    if (word == ".entry" || word == ".func") return function();
    if (word == ".global" || word == ".const" || word == ".shared") return variable(), skip_past(";");
    position_ += word == ".version" || word == ".target" || word == ".address_size" ? 2 : 1;
  }

  /// Reads a declaration, but for its last semicolon.
  Symbol variable(bool is_kernel_parameter = false) {
    const std::string_view kind = next();
    size_t alignment = 1;
    size_t element = 1;
    while (peek()[0] == '.') {
      const std::string_view word = next();
      if (word == ".align") alignment = number_in(next());
      if (const auto type = type_named(word.substr(1))) element = bytes_of(*type);
    }
    const std::string name(next());
    size_t bytes = element;
    if (take("[")) bytes *= take("]") ? 0 : number_in((++position_, ++position_, tokens_[position_ - 2]));
    const Space space = kind == ".shared"                       ? Space::kShared
                        : kind == ".global" || kind == ".const" ? Space::kTable
                        : is_kernel_parameter                   ? Space::kParameter
                                                                : Space::kLocal;
    if (space == Space::kShared && bytes == 0) {
      if (!dynamic_shared_)
        dynamic_shared_ = ~static_cast<Slot>((module_.constants.emplace_back(), module_.constants.size() - 1));
      return scopes_.back()[name] = {*dynamic_shared_, space};
    }
    size_t table_bytes = module_.tables.size();
    size_t& used = space == Space::kShared  ? module_.shared_bytes
                   : space == Space::kTable ? table_bytes
                   : space == Space::kLocal ? module_.local_bytes
                                            : module_.parameter_bytes;
    const size_t offset = aligned(used, std::max(alignment, element));
    used = offset + bytes;
    module_.tables.resize(table_bytes);
    if (take("=")) {
      take("{");
      for (size_t at = offset; peek() != ";"; at += element, take(","), take("}")) {
        const uint64_t value = take("-") ? -number_in(next()) : number_in(next());
        std::memcpy(&module_.tables[at], &value, element);
      }
    }
    return scopes_.back()[name] = {constant(offset + (space == Space::kTable ? window_of(space) : 0)), space, bytes};
  }

  std::vector<Symbol> parameter_list(bool of_kernel) {
    std::vector<Symbol> list;
    if (!take("(")) return list;
    for (; !take(")"); take(",")) list.push_back(variable(of_kernel));
    return list;
  }

  void function() {
    const bool is_kernel = next() == ".entry";
    scopes_.emplace_back();
    Function read{.results = parameter_list(false)};
    const std::string name(next());
    read.parameters = parameter_list(is_kernel);
    read.caller = module_.registers++;
    Function& function = functions_.try_emplace(name, read).first->second;
    // Calls that came before this definition use the frame of its declaration.
    for (auto& [own_name, symbol] : scopes_.back()) {
      for (const auto list : {&Function::results, &Function::parameters}) {
        const auto own = std::ranges::find(read.*list, symbol.slot, &Symbol::slot);
        if (own == (read.*list).end()) continue;
        symbol = (function.*list)[own - (read.*list).begin()];
        break;
      }
    }
    while (peek() != "{" && peek() != ";") {
      if (next() == ".maxntid") module_.most_threads = static_cast<int>(number_in(next()));
    }
    if (!take(";")) {
      labels_[name] = static_cast<int>(module_.code.size());
      if (is_kernel) std::tie(module_.entry, module_.entry_name) = std::pair(labels_[name], name);
      block(is_kernel ? nullptr : &function);
    }
    scopes_.pop_back();
  }

  void block(Function* inside) {
    next();
    scopes_.emplace_back();
    while (!take("}")) {
      const std::string_view word = peek();
      if (word == "{") {
        block(inside);
      } else if (word.starts_with(".reg")) {
        registers();
      } else if (word == ".local" || word == ".shared" || word == ".param") {
        variable(), skip_past(";");
      } else if (word[0] == '.' || word == ";") {
        skip_past(";");
      } else if (peek(1) == ":") {
        label();
      } else {
        instruction(inside);
      }
    }
    scopes_.pop_back();
  }

  void label() {
    const std::string name(next());
    next();
    labels_[name] = static_cast<int>(module_.code.size());
    if (!take(".branchtargets")) return;
    for (; !take(";"); take(",")) label_lists_[name].emplace_back(next());
  }

  void registers() {
    while (peek()[0] == '.') next();
    for (; !take(";"); take(",")) {
      const std::string name(next());
      // Most numbered registers are never used, so each gets its slot when it is.
      if (take("<")) skip_past(">");
      if (tokens_[position_ - 1] != ">") scopes_.back()[name] = {module_.registers++};
    }
  }

  Symbol symbol(std::string_view token) {
    if (std::isdigit(token[0])) return {constant(number_in(token))};
    const std::string name(token);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    if (name[0] != '%' || !std::isdigit(name.back())) throw Fault("'{}' is not known", name);
    return scopes_[1][name] = {module_.registers++};
  }

  Operand operand(Instruction& instruction) {
    Operand result{.negated = take("!")};
    if (take("-")) return {{constant(-number_in(next()))}};
    const bool is_address = take("[");
    const bool is_list = take("{");
    do {
      const Symbol found = take("-") ? Symbol{constant(-number_in(next()))} : symbol(next());
      result.slots.push_back(found.slot);
      // A function's parameters lie in local memory.
      if (is_address && found.space == Space::kLocal) instruction.space = Space::kLocal;
    } while (take("|") || (is_list && take(",")));
    if (take("+")) result.offset = static_cast<int64_t>(take("-") ? -number_in(next()) : number_in(next()));
    if (is_address || is_list) next();
    if (!is_address && result.offset != 0)
      result = {{constant(module_.constants.at(~result.slots[0])[0] + result.offset)}};
    return result;
  }

  static Instruction named(std::string_view spelling) {
    Instruction instruction{.text = std::string(spelling)};
    for (size_t start = 0, end = 0; start < spelling.size(); start = end + 1) {
      end = std::min(spelling.find('.', start), spelling.size());
      std::string_view part = spelling.substr(start, end - start);
      part = part.substr(0, part.find("::"));
      if (start == 0) instruction.name = part;
      if (start > 0) instruction.modifiers.emplace_back(part);
      if (const auto type = type_named(part)) instruction.types.push_back(*type);
    }
    for (const auto& [name, space] : {std::pair("global", Space::kGlobal),
                                      {"const", Space::kGlobal},
                                      {"shared", Space::kShared},
                                      {"local", Space::kLocal},
                                      {"param", Space::kParameter}}) {
      if (instruction.has(name)) instruction.space = space;
    }
    return instruction;
  }

  void add(Instruction instruction) {
    if (instruction.flow == Flow::kPlain && !decode_arithmetic(instruction) && !decode_bits(instruction) &&
        !decode_conversion(instruction) && !decode_access(instruction) && !decode_collective(instruction)) {
      throw Fault("the instruction {} is not known", instruction.text);
    }
    module_.code.push_back(std::move(instruction));
  }

  void add(std::string_view spelling, std::vector<Operand> operands) {
    Instruction instruction = named(spelling);
    instruction.operands = std::move(operands);
    add(std::move(instruction));
  }

  void jump(Instruction instruction, Flow flow, std::string_view label) {
    instruction.flow = flow;
    jumps_.push_back({module_.code.size(), {std::string(label)}});
    add(std::move(instruction));
  }

  void copy_frames(const std::vector<Symbol>& from, const std::vector<Symbol>& to) {
    for (size_t i = 0; i < from.size(); ++i) {
      for (int64_t at = 0; at < static_cast<int64_t>(from[i].bytes); at += 4) {
        add("ld.local.b32", {{{kSink}}, {{from[i].slot}, at}});
        add("st.local.b32", {{{to[i].slot}, at}, {{kSink}}});
      }
    }
  }

  void call() {
    const auto list = [&] {
      std::vector<Symbol> symbols;
      if (!take("(")) return symbols;
      for (; !take(")"); take(",")) symbols.push_back(symbol(next()));
      return symbols;
    };
    const std::vector<Symbol> results = list();
    take(",");
    const std::string name(next());
    take(",");
    Function& callee = functions_.at(name);
    copy_frames(list(), callee.parameters);
    add("mov.b32", {{{callee.caller}}, {{constant(callee.returns.size())}}});
    jump(named("bra"), Flow::kBranch, name);
    callee.returns.push_back(static_cast<int>(module_.code.size()));
    copy_frames(callee.results, results);
    skip_past(";");
  }

  void instruction(Function* inside) {
    Instruction unnamed;
    const Operand guard = take("@") ? operand(unnamed) : Operand();
    Instruction read = named(next());
    read.guard = guard;
    if (read.name == "call" && guard.slots.empty()) return call();
    if (read.name == "bra") return jump(read, Flow::kBranch, next()), skip_past(";");
    if (read.name == "brx") {
      read.operands = {operand(read)};
      take(",");
      return jump(read, Flow::kIndirect, next()), skip_past(";");
    }
    for (; !take(";"); take(",")) read.operands.push_back(operand(read));
    if (read.name == "ret" && inside != nullptr) {
      read.flow = Flow::kIndirect;
      read.operands = {{{inside->caller}}};
      inside->exits.push_back(static_cast<int>(module_.code.size()));
    } else if (read.name == "ret" || read.name == "exit") {
      read.flow = Flow::kExit;
    }
    add(std::move(read));
  }

  std::vector<std::string_view> tokens_;
  size_t position_ = 0;
  Module module_;
  std::vector<std::unordered_map<std::string, Symbol>> scopes_ = {{}};
  std::unordered_map<uint64_t, Slot> constants_;
  std::optional<Slot> dynamic_shared_;
  std::map<std::string, Function> functions_;
  std::unordered_map<std::string, int> labels_;
  std::unordered_map<std::string, std::vector<std::string>> label_lists_;
  std::vector<std::pair<size_t, std::vector<std::string>>> jumps_;
};

}  // namespace

int bytes_of(Type type) {
  constexpr int kBytes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 4, 8, 4, 4};
  return kBytes[static_cast<int>(type)];
}

bool Instruction::has(std::string_view modifier) const { return std::ranges::count(modifiers, modifier) != 0; }

Module parse(std::string_view text) { return Parser(text).parse(); }

}  // namespace emulator
