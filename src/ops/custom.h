#pragma once

#include <functional>
#include <string>

#include "ops/operator.h"

namespace strop {

using CustomFactory = std::function<std::shared_ptr<const Operator>(const Node&)>;

/// Defines an operator, in every opset of its domain, for the models that this process loads from now on. It replaces
/// an earlier custom one. Fails on one of Strop's own.
void define_custom_operator(const std::string& domain, const std::string& op_type, CustomFactory make);
/// Empty if there is none.
CustomFactory find_custom_operator(const Node& node);

}  // namespace strop
