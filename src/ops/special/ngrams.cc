#include <algorithm>
#include <map>

#include "base/cancel.h"
#include "ops/special/shared.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

/// Counts, in each row, the n-grams of a pool that lists all 1-grams, then all 2-grams, and so on.
class TfIdfVectorizer : public Operator {
 public:
  explicit TfIdfVectorizer(const Node& node)
      : mode_(static_cast<Mode>(node.attributes.choice("mode", {"TF", "IDF", "TFIDF"}))),
        shortest_(node.attributes.get<int64_t>("min_gram_length")),
        longest_(node.attributes.get<int64_t>("max_gram_length")),
        most_skipped_(node.attributes.get<int64_t>("max_skip_count")) {
    if (shortest_ < 1 || longest_ < shortest_ || most_skipped_ < 0) fail("its lengths or skip count are out of range");
    Ints pool = node.attributes.integers("pool_int64s");
    for (const std::string& word : node.attributes.texts("pool_strings")) {
      pool.push_back(words_.emplace(word, words_.size()).first->second);
    }
    const Ints& columns = node.attributes.get<Ints>("ngram_indexes");
    for (const int64_t column : columns) {
      if (column < 0) fail("ngram_indexes holds {}", column);
      width_ = std::max(width_, checked_add(column, 1));
    }
    std::vector<float> weights = node.attributes.numbers("weights");
    if (weights.empty() || mode_ == Mode::kTf) weights.assign(columns.size(), 1);
    if (weights.size() != columns.size()) fail("it has {} weights for {} n-grams", weights.size(), columns.size());
    add_pool(pool, node.attributes.get<Ints>("ngram_counts"), columns, weights);
  }

  void infer(Facts in, std::span<Fact> out) const override {
    if (words_.empty()) {
      require_indices(in[0]);
    } else {
      require_dtype(in[0], DType::kString);
    }
    out[0].dtype = DType::kF32;
    if (in[0].rank() > 2) fail("the input must be a vector or a matrix, but is {}", describe(in[0]));
    out[0].shape = in[0].rank() == 2 ? Dims{in[0].dim(0), width_} : Dims{width_};
  }

  void reference(const Call& call) const override {
    const Ints tokens = tokens_of(call.in[0]);
    const std::span<float> y = call.out[0].mutable_data<float>();
    std::ranges::fill(y, 0);
    const int64_t rows = std::ssize(y) / width_;
    const int64_t length = std::ssize(tokens) / rows;
    for (int64_t row = 0; row < rows; ++row) {
      count(std::span(tokens).subspan(row * length, length), y.subspan(row * width_, width_));
    }
  }

 private:
  enum class Mode { kTf, kIdf, kTfIdf };
  static constexpr int64_t kNone = -1;

  /// What a prefix adds to the output, if it is a whole n-gram of the pool.
  struct Term {
    int64_t column = kNone;
    float weight = 0;
  };

  void add_pool(const Ints& pool, Ints starts, const Ints& columns, const std::vector<float>& weights) {
    starts.push_back(std::ssize(pool));
    if (starts[0] < 0 || !std::ranges::is_sorted(starts)) fail("ngram_counts does not fit the pool");
    size_t added = 0;
    for (int64_t n = 1; n < std::ssize(starts); ++n) {
      if ((starts[n] - starts[n - 1]) % n != 0) fail("the pool's {}-grams are not whole", n);
      for (int64_t first = starts[n - 1]; first < starts[n]; first += n) {
        if (added == columns.size()) fail("the pool has more n-grams than ngram_indexes");
        size_t prefix = 0;
        for (const int64_t token : std::span(pool).subspan(first, n)) {
          const auto [edge, is_new] = children_.emplace(std::pair(prefix, token), terms_.size());
          if (is_new) terms_.emplace_back();
          prefix = edge->second;
        }
        terms_[prefix] = {columns[added], weights[added]};
        ++added;
      }
    }
  }

  Ints tokens_of(const Tensor& x) const {
    if (words_.empty()) return x.to_ints();
    Ints tokens;
    for (const std::string_view word : x.data<std::string_view>()) {
      const auto found = words_.find(word);
      tokens.push_back(found != words_.end() ? found->second : kNone);
    }
    return tokens;
  }

  void count(std::span<const int64_t> tokens, std::span<float> counts) const {
    const int64_t length = std::ssize(tokens);
    for (int64_t skipped = 0; skipped <= most_skipped_ && skipped < length; ++skipped) {
      check_cancelled();
      // Skipping makes no new 1-grams.
      const int64_t shortest = std::max<int64_t>(shortest_, skipped > 0 ? 2 : 1);
      for (int64_t first = 0; first < length; ++first) {
        size_t prefix = 0;
        for (int64_t n = 1, i = first; n <= longest_ && i < length; ++n, i += skipped + 1) {
          const auto edge = children_.find({prefix, tokens[i]});
          if (edge == children_.end()) break;
          prefix = edge->second;
          const auto [column, weight] = terms_[prefix];
          if (n >= shortest && column != kNone) counts[column] = weight + (mode_ == Mode::kIdf ? 0 : counts[column]);
        }
      }
    }
  }

  Mode mode_;
  int64_t shortest_;
  int64_t longest_;
  int64_t most_skipped_;
  int64_t width_ = 0;
  /// Strings are counted as the tokens that this gives them.
  std::map<std::string, int64_t, std::less<>> words_;
  /// A trie whose root is prefix 0: the prefix that a token extends another to, and the term of each.
  std::map<std::pair<size_t, int64_t>, size_t> children_;
  std::vector<Term> terms_{Term{}};
};

}  // namespace

void register_ngrams(Registry& registry) { registry.add<TfIdfVectorizer>("TfIdfVectorizer", 9); }

}  // namespace strop
