#pragma once

#include <map>
#include <string>
#include <vector>

#include "rewrite/rule.h"
#include "targets/target.h"

namespace strop {

/// Rules that rewrite a node into others that `target` treats better. Both arguments must outlive them.
std::vector<Rule> lowering_rules(const Target& target, const std::vector<std::string>& skip);
/// Their names and descriptions, which are the same for every target.
std::vector<RuleInfo> list_lowering_rules();
/// The rule that would rewrite an inferred node in a model of `opset`, or an empty string.
std::string_view lowering_for(const Node& node, const Target& target, int opset);

/// False for a rewrite that would bring in an operator that `target` does not accelerate, unless to replace a rejected
/// one with one that falls back.
bool suits(const Target& target, const Application& application);

/// Moves a model to the lower opset `opset`. An operator that is too new is spelled out, in the way that suits `target`
/// best. Returns how often each rule did that. Fails on a node that the opset cannot express.
std::map<std::string, size_t> lower_opset(Model& model, int opset, const Target& target);

}  // namespace strop
