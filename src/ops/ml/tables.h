#pragma once

#include <initializer_list>

#include "ops/operator.h"

namespace strop {

/// The first of these attributes that is not empty, as a vector that the caller owns. It may be a list of integers,
/// floats or strings, or a tensor. Without any, the result is no tensor.
Tensor find_list(const Node& node, std::initializer_list<std::string_view> names);
/// Like `find_list`, but fails without any.
Tensor required_list(const Node& node, std::initializer_list<std::string_view> names);
/// Like `find_list`, for numbers.
std::vector<double> find_numbers(const Node& node, std::initializer_list<std::string_view> names);

/// Sets element `i` of `to` from element `j` of `from`, which has the same type.
void copy_element(const Tensor& from, int64_t j, Tensor& to, int64_t i);

}  // namespace strop
