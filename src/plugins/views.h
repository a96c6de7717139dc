#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <unordered_map>

#include "ops/operator.h"
#include "runtime/backend.h"
#include "strop/plugin.h"

namespace strop::plugins {

/// Calls into a plug-in, and fails with its message, after `context`, if it does.
void call(std::string_view context, const std::function<int(strop_error*)>& function);

/// Fails on what the interface cannot describe: strings, containers and very high ranks.
strop_tensor view_of(const Tensor& tensor);

/// Describes nodes and values in the C interface's terms. What it returns lives as long as it does.
class Views {
 public:
  strop_tensor tensor(const Fact& fact);
  strop_value value(const Value* value, const Fact& fact);
  /// With no inputs or outputs. `info` must outlive the result.
  strop_node bare_node(const NodeInfo& info);
  strop_node node(const Node& node, const std::function<const Fact&(const Value*)>& fact_of);

 private:
  strop_attribute attribute(const Attribute& attribute);

  std::unordered_map<const Value*, int64_t> ids_;
  std::deque<Tensor> aligned_;
  std::deque<strop_tensor> tensors_;
  std::deque<std::vector<const char*>> texts_;
  std::deque<std::vector<strop_attribute>> attributes_;
  std::deque<std::vector<strop_value>> values_;
};

// The tables outlive what these return.
std::unique_ptr<Backend> open_backend(const strop_backend& table, const strop_device_options& options);
std::shared_ptr<const Operator> make_operator(const strop_operator& table, const Node& node);

}  // namespace strop::plugins
