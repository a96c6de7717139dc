#include "graph/model.h"

#include "graph/copy.h"

namespace strop {

int Model::opset(std::string_view domain) const {
  for (const OpsetImport& entry : opsets) {
    if (entry.domain == domain) return entry.version;
  }
  return 0;
}

Model Model::clone() const {
  Model copy;
  copy.ir_version = ir_version;
  copy.opsets = opsets;
  copy.functions = functions;
  copy.extra_fields = extra_fields;
  copy.source_nodes = source_nodes;
  copy.path = path;
  ValueMap map;
  copy_graph(*graph, *copy.graph, map);
  for (Function& function : copy.functions) {
    auto body = std::make_shared<Graph>();
    copy_graph(*function.body, *body, map);
    function.body = std::move(body);
  }
  return copy;
}

}  // namespace strop
