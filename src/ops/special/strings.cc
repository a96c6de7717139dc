#include <re2/re2.h>

#include <algorithm>
#include <locale>
#include <set>

#include "base/cancel.h"
#include "base/memory.h"
#include "ops/special/shared.h"

namespace strop {
namespace {

struct StringConcat : Operator {
  explicit StringConcat(const Node& /*node*/) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kString);
    require_dtype(in[1], DType::kString);
    out[0].dtype = DType::kString;
    out[0].shape = broadcast(in[0].dims(), in[1].dims());
  }

  void reference(const Call& call) const override {
    const Shape shape = call.out[0].shape();
    const Tensor heads = call.in[0].broadcast_to(shape);
    const Tensor tails = call.in[1].broadcast_to(shape);
    std::vector<std::string> joined;
    size_t bytes = 0;
    for (int64_t i = 0; i < heads.size(); ++i) {
      const std::string_view head = heads.data<std::string_view>()[i];
      const std::string_view tail = tails.data<std::string_view>()[i];
      check_memory(bytes += head.size() + tail.size(), 4);  // The inputs' text, the output's, and copies of each.
      joined.emplace_back(head).append(tail);
    }
    call.out[0] = Tensor::from_strings(shape, std::move(joined));
  }
};

struct RegexFullMatch : Operator {
  explicit RegexFullMatch(const Node& node) : pattern(node.attributes.text("pattern", ""), RE2::Quiet) {
    if (!pattern.ok()) fail("the pattern is not valid: {}", pattern.error());
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kString);
    out[0].dtype = DType::kBool;
    out[0].shape = in[0].dims();
  }

  void reference(const Call& call) const override {
    auto matched = call.out[0].mutable_data<bool>().begin();
    for (const std::string_view text : call.in[0].data<std::string_view>()) {
      check_cancelled();
      *matched++ = RE2::FullMatch({text.data(), text.size()}, pattern);
    }
  }

  RE2 pattern;
};

struct StringSplit : Operator {
  explicit StringSplit(const Node& node)
      : delimiter(node.attributes.text("delimiter", "")), most_splits(node.attributes.integer("maxsplit", -1)) {
    data_dependent = true;
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kString);
    if (out.size() != 2) fail("it must have 2 outputs");
    out[0].dtype = DType::kString;
    out[1].dtype = DType::kI64;
    out[0].shape = out[1].shape = in[0].dims();
    out[0].shape->push_back(Dim::unknown());
  }

  /// Without a delimiter, any run of white space splits, and none makes an empty part.
  std::vector<std::string_view> split(std::string_view text) const {
    constexpr std::string_view kSpace = " \t\n\v\f\r";
    std::vector<std::string_view> parts;
    while (true) {
      if (delimiter.empty()) {
        text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
        if (text.empty()) return parts;
      }
      size_t end = delimiter.empty() ? text.find_first_of(kSpace) : text.find(delimiter);
      if (std::ssize(parts) == most_splits) end = std::string_view::npos;
      parts.push_back(text.substr(0, end));
      if (end == std::string_view::npos) return parts;
      text.remove_prefix(end + delimiter.size());
    }
  }

  void reference(const Call& call) const override {
    const std::span<const std::string_view> texts = call.in[0].data<std::string_view>();
    int64_t widest = 0;
    auto count = call.out[1].mutable_data<int64_t>().begin();
    for (const std::string_view text : texts) widest = std::max(widest, *count++ = std::ssize(split(text)));
    Shape shape = call.in[0].shape();
    shape.push_back(widest);
    call.out[0] = Tensor(DType::kString, std::move(shape));
    for (size_t i = 0; i < texts.size(); ++i) {
      std::ranges::copy(split(texts[i]), call.out[0].mutable_data<std::string_view>().begin() + i * widest);
    }
  }

  std::string delimiter;
  int64_t most_splits;
};

enum class Case { kUnchanged, kLower, kUpper };

/// By Unicode's rules for single characters, whatever the model's or the process's locale.
std::string with_case(std::string_view text, Case wanted) {
  if (wanted == Case::kUnchanged || text.empty()) return std::string(text);
  static const std::locale unicode("C.UTF-8");
  using Codec = std::codecvt<wchar_t, char, std::mbstate_t>;
  const auto& codec = std::use_facet<Codec>(unicode);

  std::mbstate_t state{};
  std::wstring wide(text.size(), L'\0');
  const char* read = nullptr;
  wchar_t* wide_end = nullptr;
  if (codec.in(state, text.data(), text.data() + text.size(), read, wide.data(), wide.data() + wide.size(), wide_end) !=
          Codec::ok ||
      std::mbsinit(&state) == 0) {
    fail("a string is not valid UTF-8");
  }
  wide.resize(wide_end - wide.data());
  for (wchar_t& c : wide) c = wanted == Case::kLower ? std::tolower(c, unicode) : std::toupper(c, unicode);

  std::string result(wide.size() * codec.max_length(), '\0');
  const wchar_t* written = nullptr;
  char* end = nullptr;
  codec.out(state, wide.data(), wide.data() + wide.size(), written, result.data(), result.data() + result.size(), end);
  result.resize(end - result.data());
  return result;
}

struct StringNormalizer : Operator {
  explicit StringNormalizer(const Node& node)
      : output_case(static_cast<Case>(node.attributes.choice("case_change_action", {"NONE", "LOWER", "UPPER"}))),
        compared_case(node.attributes.flag("is_case_sensitive") ? Case::kUnchanged : Case::kLower) {
    for (const std::string& word : node.attributes.texts("stopwords"))
      stop_words.insert(with_case(word, compared_case));
    data_dependent = true;
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kString);
    out[0].dtype = DType::kString;
    if (in[0].rank() != 1) require_shape(in[0], {1, Dim::unknown()}, "an input that is not a vector");
    out[0].shape = in[0].dims();
    out[0].shape->back() = Dim::unknown();
  }

  void reference(const Call& call) const override {
    std::vector<std::string> kept;
    for (const std::string_view word : call.in[0].data<std::string_view>()) {
      if (stop_words.empty() || !stop_words.contains(with_case(word, compared_case))) {
        kept.push_back(with_case(word, output_case));
      }
    }
    if (kept.empty()) kept.emplace_back();
    Shape shape = call.in[0].shape();
    shape.back() = std::ssize(kept);
    call.out[0] = Tensor::from_strings(std::move(shape), std::move(kept));
  }

  Case output_case;
  Case compared_case;
  std::set<std::string> stop_words;
};

}  // namespace

void register_strings(Registry& registry) {
  registry.add<StringConcat>("StringConcat", 20);
  registry.add<RegexFullMatch>("RegexFullMatch", 20);
  registry.add<StringSplit>("StringSplit", 20);
  registry.add<StringNormalizer>("StringNormalizer", 10);
}

}  // namespace strop
