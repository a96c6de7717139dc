#pragma once

#include <functional>
#include <string_view>

#include "graph/attribute.h"
#include "io/tensor_proto.h"

namespace strop {

/// `make_graph` turns an encoded `GraphProto` into the attribute's value. A sparse tensor becomes dense where
/// `densify` is set, and stays opaque otherwise.
Attribute decode_attribute(std::string_view message, const TensorSource& source, bool densify,
                           const std::function<std::shared_ptr<Graph>(std::string_view)>& make_graph);

Message encode_attribute(const Attribute& attribute, ExternalLayout* external,
                         const std::function<Message(const Graph&)>& encode_graph);

}  // namespace strop
