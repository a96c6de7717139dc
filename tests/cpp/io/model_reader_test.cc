#include "base/limits.h"
#include "io/protos.h"
#include "io/scratch.h"

namespace strop::testing {
namespace {

const Tensor kPair = Tensor::from_doubles(DType::kF32, {2}, std::vector{1.0, 2.0});

std::string branch(const std::string& graph) {
  return attribute("then_branch", field(fields::attribute::kGraph, graph));
}

TEST(ModelReader, SortsNodesAndKeepsTheirOrigins) {
  const Model model = parse(model_of(input("x") + node("Neg", {"a"}, {"y"}) + node("Abs", {"x"}, {"a"}) + output("y")));
  EXPECT_EQ(op_types(*model.graph), (Names{"Abs", "Neg"}));
  const SourceNode& source = model.source_nodes.at(model.graph->nodes().front().origins.at(0));
  EXPECT_EQ(source.name, "a");
  EXPECT_EQ(source.op_type, "Abs");
}

TEST(ModelReader, SubgraphsReadOuterValuesThatComeLater) {
  const std::string inner = node("Neg", {"a"}, {"b"}) + output("b");
  const Model model =
      parse(model_of(input("x") + node("If", {"x"}, {"y"}, branch(inner)) + node("Abs", {"x"}, {"a"}) + output("y")));
  ASSERT_EQ(op_types(*model.graph), (Names{"Abs", "If"}));
  EXPECT_EQ(model.graph->nodes().back().captures(), std::vector{model.graph->nodes().front().output()});
}

TEST(ModelReader, RefusesCycles) {
  EXPECT_FAILS(parse(model_of(node("Neg", {"a"}, {"y"}) + node("Abs", {"y"}, {"a"}) + output("y"))), "cycle");
  EXPECT_FAILS(parse(model_of(input("x") + node("If", {"x"}, {"y"}, branch(output("y"))) + output("y"))), "cycle");
}

TEST(ModelReader, RefusesNamesThatAreMissingOrDefinedTwice) {
  EXPECT_FAILS(parse(model_of(node("Neg", {"a"}, {"y"}) + output("y"))),
               "Neg node 'y' reads 'a', which nothing defines");
  EXPECT_FAILS(parse(model_of(output("y"))), "nothing defines the output 'y'");
  EXPECT_FAILS(parse(model_of(input("x") + node("Neg", {"x"}, {"x"}))), "'x' is defined twice");
}

TEST(ModelReader, LimitsNesting) {
  std::string graph = output("x");
  const auto nest = [&] { graph = node("If", {"x"}, {"y"}, branch(graph)) + output("y"); };
  for (int depth = 0; depth < kMaxNesting; ++depth) nest();
  EXPECT_EQ(parse(model_of(input("x") + graph)).source_nodes.size(), kMaxNesting);
  nest();
  EXPECT_FAILS(parse(model_of(input("x") + graph)), "nest more than 64 deep");

  std::string type;
  for (int depth = 0; depth < 2 * kMaxNesting; ++depth) type = field(fields::type::kSequence, field(1, type));
  EXPECT_FAILS(parse(model_of(field(fields::graph::kInput, field(1, "x") + field(2, type)))),
               "nests more than 64 deep");
}

TEST(ModelReader, LimitsDeclaredShapes) {
  EXPECT_FAILS(parse(model_of(input("x", {DType::kF32, Dims(kMaxRank + 1, 1)}))), "more than 32 axes");
  EXPECT_FAILS(parse(model_of(input("x", {DType::kF32, {1LL << 40, 1LL << 40}}))), "declaration of 'x'");
}

TEST(ModelReader, AnInitializedInputIsADefaultFromIr4On) {
  const std::string graph = input("w") + initializer("w", kPair) + output("w");
  const Model modern = parse(model_of(graph, 4));
  EXPECT_TRUE(modern.graph->input_ports.at(0).default_value.same_bits(kPair));
  EXPECT_FALSE(modern.graph->outputs()[0]->is_constant());
  const Model old = parse(model_of(graph, 3));
  EXPECT_TRUE(old.graph->inputs().empty());
  EXPECT_TRUE(old.graph->outputs()[0]->fact.value.same_bits(kPair));
}

TEST(ModelReader, RefusesADefaultThatContradictsItsInput) {
  EXPECT_FAILS(parse(model_of(input("w", {DType::kF32, {3}}) + initializer("w", kPair))),
               "its initializer is float32[2]");
}

TEST(ModelReader, PlaceholderSizesAreUnrelated) {
  const Dims declared = {-1, -1, Dim::symbol("?"), Dim::symbol("?"), Dim::symbol("None"), Dim::symbol("n"), 0};
  const Dims dims = parse(model_of(input("x", {DType::kF32, declared}))).graph->inputs()[0]->fact.dims();
  EXPECT_EQ(to_string(dims), "[?, ?, ?, ?, ?, n, 0]");
  EXPECT_NE(dims[0], dims[1]);
  EXPECT_NE(dims[2], dims[3]);
}

TEST(ModelReader, KnowsBothNamesOfTheDefaultDomain) {
  const std::string graph = input("x") + node("Neg", {"x"}, {"y"}, field(fields::node::kDomain, "ai.onnx"));
  const Model model = parse(model_of(graph, 10, opset("", 11) + opset("ai.onnx", 13)));
  EXPECT_EQ(model.opsets.size(), 1);
  EXPECT_TRUE(model.graph->nodes().front().is("Neg"));
  EXPECT_EQ(model.graph->nodes().front().version, 13);
  EXPECT_FAILS(parse(model_of(graph, 10, opset("ai.onnx.ml", 1))), "imports no opset for them");
}

TEST(ModelReader, ReadsRepeatedFieldsPackedOrNot) {
  const std::string ints = number_field(fields::attribute::kInts, -1) + field(fields::attribute::kInts, "\x02\xac\x02");
  const Model model = parse(model_of(node("Op", {}, {"y"}, attribute("list", ints))));
  EXPECT_EQ(model.graph->nodes().front().attributes.integers("list"), (Ints{-1, 2, 300}));
}

TEST(ModelReader, LeavesOutOperandsWithEmptyNames) {
  const Model model = parse(model_of(input("x") + node("Op", {"", "x", ""}, {"", "y"})));
  const Node& read = model.graph->nodes().front();
  EXPECT_THAT(std::vector(read.inputs().begin(), read.inputs().end()),
              ::testing::ElementsAre(nullptr, model.graph->inputs()[0], nullptr));
  EXPECT_EQ(read.output(0), nullptr);
  EXPECT_EQ(read.output(1)->name, "y");
}

TEST(ModelReader, DensifiesSparseInitializersAndConstants) {
  const std::string sparse =
      field(fields::sparse_tensor::kValues, encode_tensor(kPair, "w").to_string()) +
      field(fields::sparse_tensor::kIndices, encode_tensor(Tensor::vector(Ints{0, 2}), "").to_string()) +
      number_field(fields::sparse_tensor::kDims, 3);
  const Model model = parse(model_of(
      field(fields::graph::kSparseInitializer, sparse) + output("w") +
      node("Constant", {}, {"c"}, attribute("sparse_value", field(fields::attribute::kSparseTensor, sparse)))));
  EXPECT_EQ(model.graph->outputs()[0]->fact.value.to_ints(), (Ints{1, 0, 2}));
  EXPECT_EQ(model.graph->nodes().front().attributes.get<Tensor>("value").to_ints(), (Ints{1, 0, 2}));
}

TEST(ModelReader, WeightsAreViewsOfTheBytes) {
  const std::string bytes = model_of(initializer("w", kPair) + output("w"));
  const auto* data = reinterpret_cast<const char*>(parse_model(bytes, nullptr).graph->outputs()[0]->fact.value.bytes());
  EXPECT_TRUE(data > bytes.data() && data < bytes.data() + bytes.size());
}

TEST(ModelReader, RefusesEveryTruncation) {
  const std::string bytes =
      model_of(input("x") + initializer("w", kPair) + node("Add", {"x", "w"}, {"y"}) + output("y"));
  for (size_t size = 1; size < bytes.size(); ++size) EXPECT_FAILS(parse(bytes.substr(0, size)), "truncated") << size;
}

TEST(ModelReader, ReadsALongChainInReverseOrder) {
  constexpr int kLength = 100'000;
  std::string graph = input("v0") + output(fmt::format("v{}", kLength));
  for (int i = kLength; i > 0; --i) graph += node("Neg", {fmt::format("v{}", i - 1)}, {fmt::format("v{}", i)});
  const Model model = parse(serialize_model(parse(model_of(graph))));
  EXPECT_EQ(model.graph->nodes().size(), kLength);
  EXPECT_EQ(model.graph->nodes().front().output()->name, "v1");
}

}  // namespace
}  // namespace strop::testing
