#include "ops/custom.h"

#include <climits>
#include <map>
#include <mutex>

#include "base/fork.h"

namespace strop {
namespace {

struct Definitions {
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, CustomFactory> by_name;
};

Definitions& definitions() {
  static Definitions all;
  return all;
}

}  // namespace

void define_custom_operator(const std::string& domain, const std::string& op_type, CustomFactory make) {
  if (op_type.empty()) fail("a custom operator needs a name");
  const std::string own_domain = domain == "ai.onnx" ? "" : domain;
  if (own_domain == kStropDomain || Registry::standard().find(own_domain, op_type, INT_MAX) != nullptr)
    fail("the operator '{}' of the domain '{}' is one of Strop's own, and cannot be replaced", op_type, domain);
  const ForkSafeLock lock(definitions().mutex);
  std::swap(definitions().by_name[{own_domain, op_type}], make);  // The old one dies after the lock is released.
}

CustomFactory find_custom_operator(const Node& node) {
  const ForkSafeLock lock(definitions().mutex);
  const auto found = definitions().by_name.find({node.domain, node.op_type});
  return found != definitions().by_name.end() ? found->second : nullptr;
}

}  // namespace strop
