#pragma once

#include <string>
#include <vector>

#include "graph/model.h"
#include "ops/builder.h"

namespace strop::testing {

/// A model that a test builds node by node.
struct Sketch : Model, Builder {
  explicit Sketch(int version = 17) : Builder(*Model::graph, nullptr, version) { opsets = {{"", version}}; }

  Value* input(Dims dims, DType dtype = DType::kF32) {
    return main().add_input({.name = fmt::format("x{}", main().inputs().size()), .declared = {dtype, std::move(dims)}});
  }
  Value* number(double value) { return constant(Tensor::scalar(DType::kF32, value)); }
  Graph& main() const { return Builder::graph(); }

  /// Also makes the nodes so far the user's own, in order.
  void output(Value* value) {
    main().add_output({.name = fmt::format("y{}", main().outputs().size())}, value);
    uint32_t index = 0;
    for (Node& node : main().nodes()) node.origins = {index++};
  }

  std::vector<std::string> op_types() const {
    std::vector<std::string> types;
    for (const Node& node : main().nodes()) types.push_back(node.op_type);
    return types;
  }
};

}  // namespace strop::testing
