// Usage: cpp_checks MODEL. Checks strop.hpp on the model of test_installation.py.

#include <strop/plugin.h>
#include <strop/scope.h>

#include <array>
#include <fstream>
#include <strop/strop.hpp>

#define CHECK(condition) \
  if (!(condition)) throw std::logic_error("failed: " #condition)

namespace {

template <typename Call>
std::string error_of(const Call& call) {
  try {
    call();
  } catch (const strop::Error& error) {
    CHECK(error.code() == STROP_BAD_INPUT);
    return error.what();
  }
  return "";
}

template <typename Outputs, typename = void>
constexpr bool kCanIndex = false;
template <typename Outputs>
constexpr bool kCanIndex<Outputs, std::void_t<decltype(std::declval<Outputs>()[0])>> = true;

// Neither kind of view can be made of a temporary.
static_assert(kCanIndex<strop::Outputs&> && !kCanIndex<strop::Outputs>);
static_assert(std::is_constructible_v<strop::Input, std::string, std::vector<float>&, strop::Shape>);
static_assert(!std::is_constructible_v<strop::Input, std::string, std::vector<float>, strop::Shape>);
static_assert(!std::is_constructible_v<strop::Input, std::string, std::vector<std::string>, strop::Shape>);

strop::Session load_from_bytes(const char* path) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  strop::SessionOptions options;
  options.threads = 1;
  return strop::Session::from_bytes(bytes.data(), bytes.size(), options);
}

}  // namespace

int main(int, char** argv) {
  const strop::Session session = load_from_bytes(argv[1]);
  CHECK(session.threads() == 1);
  const strop::Port port = session.inputs().at(0);
  CHECK(port.name == "x" && port.dtype == STROP_INT64 && port.required);
  CHECK(port.shape->at(0).name == "n" && port.shape->at(0).size == STROP_UNKNOWN);
  CHECK(session.outputs().size() == 3 && !session.outputs()[0].shape);

  const std::array<long long, 2> x = {3, -4};
  const std::vector<std::string> words = {"left", ""};
  const strop::Outputs outputs = session.run({{"words", words, {2}}, {"x", x, {2}}});
  CHECK(outputs.size() == 3 && outputs[0].name() == "negated" && outputs[0].shape() == strop::Shape{2});
  CHECK(outputs["negated"].values<int64_t>()[1] == 4);
  CHECK((outputs["doubled"].strings() == std::vector<std::string_view>{"leftleft", ""}));
  CHECK(outputs["both"].items().at(1).values<int64_t>()[0] == -3);

  const std::vector<strop::Input> chained = {{"", outputs[0]}, {"", outputs[1]}};
  const strop::Outputs again = session.run_async(chained).get();
  CHECK(again[0].values<int64_t>()[1] == -4 && again[1].strings()[0].size() == 16);

  CHECK(error_of([&] { outputs[0].values<float>(); }) == "output 'negated' is int64, not float32");
  CHECK(error_of([&] { outputs["other"]; }) == "the model has no output 'other'");
  CHECK(error_of([&] { outputs[3]; }) == "the model has no output 3");
  CHECK(error_of([&] { session.run({{"x", x, {3}}}); }) == "input 'x': int64[3] takes 24 bytes, but byte_size is 16");
  CHECK(error_of([&] { session.run_async({{"x", x, {2}}}).get(); }).find("'words' is missing") != std::string::npos);
  CHECK(error_of([] { strop::Session("missing.onnx"); }).find("missing.onnx") != std::string::npos);
}
