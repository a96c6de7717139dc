#include "rewrite/rule.h"

#include "base/log.h"

namespace strop {

Rule::Rule(std::string_view name, Level level, std::string_view description)
    : info_{name, level, description},
      stage_(level == Level::kAll        ? Stage::kFormulas
             : level == Level::kExtended ? Stage::kMerge
                                         : Stage::kClean) {}

Rule& Rule::match(Pattern pattern) {
  pattern_ = std::move(pattern);
  return *this;
}

Rule& Rule::require(std::string_view sentence, Guard guard) {
  conditions_.push_back({sentence, std::move(guard)});
  return *this;
}

Rule& Rule::replace(std::function<Value*(const Match&, Patch&)> build) {
  return rewrite([build = std::move(build)](const Match& m, Patch& p) {
    if (Value* result = build(m, p)) p.replace(m.root().output(), result);
  });
}

Rule& Rule::rewrite(std::function<void(const Match&, Patch&)> build) {
  build_ = std::move(build);
  return *this;
}

Rule& Rule::in_stage(Stage stage) {
  stage_ = stage;
  return *this;
}

Rule& Rule::only_for(Consumer consumer) {
  consumer_ = consumer;
  return *this;
}

Rule& Rule::since_opset(int opset) {
  since_opset_ = opset;
  return *this;
}

Rule& Rule::only_if_it_saves(int nodes) {
  least_saving_ = nodes;
  return *this;
}

bool Rule::serves(Consumer consumer, int opset) const {
  return consumer_.value_or(consumer) == consumer && opset >= since_opset_;
}

bool Rule::propose(const Match& match, Patch& patch) const {
  const auto refuse = [&](std::string_view reason) {
    if (!reason.empty()) log_refusal(info_.name, match.root(), reason);
    return false;
  };
  try {
    for (const auto& [sentence, guard] : conditions_) {
      if (guard(match)) continue;
      return log_enabled(LogLevel::kDebug) && refuse(fmt::format("it requires that {}", sentence));
    }
    build_(match, patch);
  } catch (const Unknown&) {
    return refuse("a type, shape or value is not known before the run");
  } catch (const Error& error) {
    return refuse(error.what());
  }
  if (!patch.finish()) return refuse(patch.refusal());
  return !least_saving_ || patch.saved_nodes() >= *least_saving_ || refuse("it would save too few nodes");
}

}  // namespace strop
