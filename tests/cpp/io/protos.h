#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/onnx.h"
#include "io/onnx_fields.h"
#include "io/tensor_proto.h"
#include "io/value_info.h"

// Encoded ONNX messages, built field by field so that they can be wrong in ways that the writer never is. Joining two
// strings joins their fields.

namespace strop::testing {

using Names = std::vector<std::string>;

inline std::string field(uint32_t number, std::string_view bytes) {
  Message message;
  message.add_bytes(number, bytes);
  return message.to_string();
}

inline std::string number_field(uint32_t number, int64_t value) {
  Message message;
  message.add_integer(number, value);
  return message.to_string();
}

inline std::string node(const std::string& op_type, const Names& inputs, const Names& outputs, std::string more = {}) {
  for (const std::string& name : inputs) more += field(fields::node::kInput, name);
  for (const std::string& name : outputs) more += field(fields::node::kOutput, name);
  return field(fields::graph::kNode, more + field(fields::node::kOpType, op_type));
}

inline std::string attribute(const std::string& name, const std::string& value) {
  return field(fields::node::kAttribute, field(fields::attribute::kName, name) + value);
}

inline std::string input(const std::string& name, const Fact& fact = {DType::kF32, {2}}) {
  return field(fields::graph::kInput, encode_value_info(name, fact).to_string());
}

inline std::string output(const std::string& name) {
  return field(fields::graph::kOutput, encode_value_info(name, {DType::kF32, {2}}).to_string());
}

/// A `TensorProto` without elements.
inline std::string tensor_header(DType dtype, const Shape& shape, const std::string& name = "w") {
  std::string header =
      field(fields::tensor::kName, name) + number_field(fields::tensor::kDataType, static_cast<int>(dtype));
  for (const int64_t size : shape) header += number_field(fields::tensor::kDims, size);
  return header;
}

inline std::string initializer(const std::string& name, const Tensor& tensor) {
  return field(fields::graph::kInitializer, encode_tensor(tensor, name).to_string());
}

inline std::string opset(const std::string& domain, int version) {
  return field(fields::model::kOpsetImport,
               field(fields::opset::kDomain, domain) + number_field(fields::opset::kVersion, version));
}

inline std::string model_of(const std::string& graph, int ir_version = 10, const std::string& opsets = opset("", 17)) {
  return number_field(fields::model::kIrVersion, ir_version) + field(fields::model::kGraph, graph) + opsets;
}

inline Model parse(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return parse_model(*owner, owner);
}

inline Names op_types(const Graph& graph) {
  Names types;
  for (const Node& node : graph.nodes()) types.push_back(node.op_type);
  return types;
}

}  // namespace strop::testing
