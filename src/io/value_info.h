#pragma once

#include <string_view>

#include "graph/graph.h"
#include "io/wire.h"

namespace strop {

/// The name, fact and optionality in a `ValueInfoProto`. `encoded` is left empty.
Port decode_value_info(std::string_view message);

/// Whether `fact` says enough to make a `TypeProto`.
bool has_onnx_type(const Fact& fact);
/// A `ValueInfoProto`, with a type if there is one. Sizes that are expressions are written as unknown.
Message encode_value_info(std::string_view name, const Fact& fact, bool is_optional = false);
/// A port's `ValueInfoProto` under `name`. `inferred` fills in what the port does not declare.
Message encode_port(std::string_view name, const Port& port, const Fact& inferred);

}  // namespace strop
