#include "session/recipe.h"

#include <xxhash.h>

#include <algorithm>
#include <set>

#include "base/limits.h"
#include "base/log.h"
#include "session/stored.h"

namespace strop {
namespace {

constexpr StoredFormat kFormat = {"recipe", 1};
constexpr size_t kHashedBytes = 256;

}  // namespace

std::string fingerprint(const Model& model) {
  std::string summary;
  for (const Node& node : model.graph->nodes()) {
    summary += fmt::format("{} {}\n", node.op_type, node.name);
    for (const Value* input : node.inputs()) {
      if (input == nullptr || !input->is_constant() || !is_numeric(input->fact.dtype)) continue;
      const Tensor& value = input->fact.value;
      summary += describe(value);
      summary.append(reinterpret_cast<const char*>(value.bytes()), std::min(value.byte_size(), kHashedBytes));
    }
  }
  return fmt::format("{:016x}", XXH64(summary.data(), summary.size(), 0));
}

std::string describe_precisions(const SessionOptions& options) {
  std::set<std::string> others;
  for (const auto& [node, precision] : options.node_precisions) others.insert(precision);
  others.erase(options.precision);
  std::string text = options.precision;
  for (const std::string& precision : others) text += " and " + precision;
  return text;
}

void write_recipe(const std::string& path, const Model& model, const SessionOptions& options, std::string_view note) {
  Json json = kFormat.header();
  json.update({{"fingerprint", fingerprint(model)},
               {"note", note},
               {"instruction_set", cpu_instruction_set()},
               {"device", options.device},
               {"threads", options.threads},
               {"precision", options.precision},
               {"node_precisions", Json::object()}});
  for (const auto& [node, precision] : options.node_precisions) json["node_precisions"][node] = precision;
  write_file(path, dump(json));
}

SessionOptions with_recipe(const std::string& path, const Model& model, SessionOptions options) {
  kFormat.read(path, [&](const Json& json) {
    if (json.at("fingerprint") != fingerprint(model))
      fail("it was made for another model. Load the one that was written with it");
    if (const std::string tuned_for = json.at("instruction_set");
        tuned_for != cpu_instruction_set() && json.at("device") == "cpu")
      log(LogLevel::kWarning, "the recipe was tuned for {} and this processor has {}: tune again for the best speed",
          tuned_for, cpu_instruction_set());
    json.at("device").get_to(options.device);
    json.at("precision").get_to(options.precision);
    if (options.threads == 0) options.threads = std::min(json.at("threads").get<int>(), available_cores());
    for (const auto& [node, precision] : json.at("node_precisions").items())
      options.node_precisions.emplace_back(node, precision);
  });
  return options;
}

}  // namespace strop
