#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace strop {

struct OpsetImport {
  std::string domain;
  int version = 0;
};

/// A node as it stood in the user's file. One without a name is called after its first output.
struct SourceNode {
  std::string name;
  std::string op_type;
};

/// A model-local function. Its body may hold `AttributeReference`s.
struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  std::vector<OpsetImport> opsets;
  /// Attributes without a default, and with one.
  std::vector<std::string> attribute_names;
  Attributes attribute_defaults;
  std::shared_ptr<Graph> body;
  /// Encoded `FunctionProto` fields that Strop only carries along.
  std::string extra_fields;
};

struct Model {
  Model() = default;
  Model(Model&&) = default;
  Model& operator=(Model&&) = default;

  int64_t ir_version = 0;
  std::vector<OpsetImport> opsets;
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  std::vector<Function> functions;
  /// Encoded `ModelProto` fields that Strop only carries along: producer, documentation, metadata.
  std::string extra_fields;
  /// What `Node::origins` points into.
  std::vector<SourceNode> source_nodes;

  /// The file that it was read from, or empty.
  std::string path;

  /// The imported version of `domain`, or 0.
  int opset(std::string_view domain = {}) const;
  /// A deep copy that shares only the constants' elements. Facts are kept; definitions must be inferred again.
  Model clone() const;
};

}  // namespace strop
