#include "io/metadata.h"
#include "io/protos.h"
#include "io/scratch.h"

namespace strop::testing {
namespace {

namespace fs = std::filesystem;

Model rewritten(const Model& model) { return parse(serialize_model(model)); }

Names names_of(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

void remove_nodes(Graph& graph, std::string_view op_type) {
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node& node = *next++;
    if (!node.is(op_type)) continue;
    node.output()->replace_uses_with(node.input(0));
    graph.erase(node);
  }
}

TEST(ModelWriter, RenamesTheValueThatFeedsAnOutput) {
  Model model = parse(model_of(input("x") + node("Neg", {"x"}, {"a"}) + node("Identity", {"a"}, {"y"}) + output("y")));
  remove_nodes(*model.graph, "Identity");
  const Model result = rewritten(model);
  EXPECT_EQ(op_types(*result.graph), Names{"Neg"});
  EXPECT_EQ(names_of(result.graph->output_ports), Names{"y"});
}

TEST(ModelWriter, AddsAnIdentityOnlyWhereItMust) {
  Model model = parse(model_of(input("x") + node("Neg", {"x"}, {"a"}) + node("Identity", {"a"}, {"b"}) +
                               node("Identity", {"x"}, {"c"}) + output("c") + output("a") + output("b") + output("x") +
                               output("a") + output("b")));
  remove_nodes(*model.graph, "Identity");
  const Model result = rewritten(model);
  EXPECT_EQ(op_types(*result.graph), (Names{"Neg", "Identity", "Identity"}));
  EXPECT_EQ(names_of(result.graph->output_ports), (Names{"c", "a", "b", "x", "a", "b"}));
  EXPECT_EQ(names_of(result.graph->input_ports), Names{"x"});
}

TEST(ModelWriter, ASubgraphNeverReturnsAnOuterValueDirectly) {
  const std::string branch = attribute("then_branch", field(fields::attribute::kGraph, output("x")));
  const Model result = rewritten(parse(model_of(input("x") + node("If", {"x"}, {"y"}, branch) + output("y"))));
  const Graph& inner = *result.graph->nodes().front().subgraphs()[0];
  ASSERT_EQ(op_types(inner), Names{"Identity"});
  EXPECT_EQ(inner.nodes().front().input(0), result.graph->inputs()[0]);
}

TEST(ModelWriter, MakesNamesUniqueWithoutTakingAnothers) {
  Model model = parse(model_of(input("x") + node("Neg", {"x"}, {"a"}) + node("Neg", {"a"}, {"b"}) +
                               node("Neg", {"b"}, {"x_1"}) + node("Neg", {"x_1"}, {"y"}) + output("y")));
  for (Node& node : model.graph->nodes()) node.name = "same";
  model.graph->nodes().front().output()->name = "x";
  std::next(model.graph->nodes().begin())->output()->name = "";
  const Model result = rewritten(model);
  Names values, nodes;
  for (const Node& node : result.graph->nodes()) {
    values.push_back(node.output()->name);
    nodes.push_back(node.name);
  }
  EXPECT_EQ(values, (Names{"x_2", "t", "x_1", "y"}));
  EXPECT_EQ(nodes, (Names{"same", "same_1", "same_2", "same_3"}));
}

TEST(ModelWriter, CarriesAlongWhatItDoesNotUnderstand) {
  const std::string opaque = attribute("type", field(14, "opaque type") + number_field(fields::attribute::kType, 13));
  const std::string property = field(fields::model::kMetadata, field(1, "key") + field(2, "value"));
  const std::string graph = field(fields::graph::kDocString, "graph doc") + field(900, "future graph field") +
                            node("Op", {}, {"y"}, field(901, "future node field") + opaque);
  const std::string bytes = serialize_model(parse(model_of(graph) + property + field(902, "future model field")));
  for (const char* text : {"future graph field", "future node field", "future model field", "opaque type"}) {
    EXPECT_THAT(bytes, ::testing::HasSubstr(text));
  }
  const Metadata metadata = metadata_of(parse(bytes));
  EXPECT_EQ(metadata.graph_description, "graph doc");
  EXPECT_THAT(metadata.properties, ::testing::ElementsAre(::testing::Pair("key", "value")));
}

TEST(ModelWriter, ConstantsOfAnOldModelStayConstants) {
  const Model result =
      rewritten(parse(model_of(input("w") + initializer("w", random_tensor({2}, 1)) + output("w"), 3)));
  EXPECT_EQ(result.ir_version, 4);
  EXPECT_TRUE(result.graph->inputs().empty());
}

TEST(ModelWriter, DeclaresIntermediatesWithoutExpressions) {
  Model model = parse(model_of(input("x") + node("Op", {"x"}, {"a"}) + node("Neg", {"a"}, {"y"}) + output("y")));
  model.graph->nodes().front().output()->fact = {DType::kI32, {Dim::symbol("n"), Dim::symbol("n") * 2, 3}};
  EXPECT_EQ(describe(rewritten(model).graph->nodes().front().output()->fact), "int32[n, ?, 3]");
}

TEST(ModelWriter, ImportsTheDomainsOfNewNodes) {
  Model model = parse(model_of(input("x"), 10, opset("ai.onnx.ml", 1)));
  model.graph->add_output({.name = "y"}, model.graph->inputs()[0]);
  model.graph->add_node({.op_type = "Op", .domain = "custom", .version = 3}, {}, 1);
  const Model result = rewritten(model);
  EXPECT_GT(result.opset(), 0);
  EXPECT_EQ(result.opset("custom"), 3);
  EXPECT_EQ(result.opset("ai.onnx.ml"), 1);
}

TEST(ModelWriter, AFunctionsConstantsBecomeNodes) {
  Model model = parse(model_of(input("x")));
  const auto body = std::make_shared<Graph>();
  body->add_output({.name = "y"}, body->add_constant(Tensor::vector(Ints{7})));
  model.functions.push_back({.domain = "local", .name = "Seven", .body = body});
  const Model result = rewritten(model);
  const Node& constant = result.functions.at(0).body->nodes().front();
  EXPECT_EQ(constant.attributes.get<Tensor>("value").to_int(), 7);
  EXPECT_EQ(constant.version, 17);
}

TEST(ModelWriter, EveryStoredCaseIsAFixedPoint) {
  const char* roots = std::getenv("STROP_CASES");
  if (roots == nullptr || *roots == '\0') GTEST_SKIP() << "STROP_CASES is not set";
  std::istringstream list(roots);
  for (std::string root; std::getline(list, root, ':');) {
    for (const fs::path& path : fs::recursive_directory_iterator(root)) {
      if (path.extension() != ".onnx") continue;
      SCOPED_TRACE(path);
      const Model original = read_model(path);
      const Scratch scratch;
      write_model(original, scratch / "external.onnx", {.external_data = true});
      const Model copy = read_model(scratch / "external.onnx");
      EXPECT_EQ(op_types(*copy.graph), op_types(*original.graph));
      EXPECT_EQ(names_of(copy.graph->input_ports), names_of(original.graph->input_ports));
      EXPECT_EQ(names_of(copy.graph->output_ports), names_of(original.graph->output_ports));
      EXPECT_TRUE(serialize_model(copy) == serialize_model(original));
    }
  }
}

}  // namespace
}  // namespace strop::testing
