// Runs the cases under STROP_CASES with the engine alone, for processors that are emulated and have no Python.

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "io/tensor_files.h"
#include "session/session.h"
#include "support/tensors.h"

namespace strop::testing {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> find_cases() {
  const char* variable = std::getenv("STROP_CASES");
  std::istringstream roots(variable != nullptr ? variable : "");
  std::set<fs::path> cases;
  for (std::string root; std::getline(roots, root, ':');) {
    if (root.empty()) continue;
    for (const fs::path& file : fs::recursive_directory_iterator(root)) {
      if (file.filename() == "model.onnx") cases.insert(file.parent_path());
    }
  }
  return cases;
}

double tolerance_of(const fs::path& folder) {
  double own = 0;
  return std::ifstream(folder / "tolerance.txt") >> own ? own : 1e-4;
}

void check_case(const fs::path& folder) {
  const Session session(folder / "model.onnx", {.threads = 2});
  std::vector<NamedTensor> inputs = read_tensors(folder / "test_data_set_0");
  // Files without names follow the inputs that have no default.
  auto file = inputs.begin();
  for (const Port& port : session.inputs()) {
    if (port.default_value || file == inputs.end()) continue;
    if (file->name.empty()) file->name = port.name;
    ++file;
  }
  const std::vector<Tensor> actual = session.run(inputs);
  const std::vector<NamedTensor> expected = read_tensors(folder / "test_data_set_0", "output");
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i].same_bits(expected[i].tensor)) continue;
    ASSERT_TRUE(is_float(actual[i].dtype())) << "output " << i << " differs";
    EXPECT_LE(relative_error(actual[i], expected[i].tensor), tolerance_of(folder)) << "output " << i;
  }
}

TEST(StoredCases, GiveTheirRecordedOutputs) {
  const std::set<fs::path> cases = find_cases();
  if (cases.empty()) GTEST_SKIP() << "STROP_CASES names no cases, so no model was run";
  for (const fs::path& folder : cases) {
    SCOPED_TRACE(folder.string());
    EXPECT_EQ(error_of([&] { check_case(folder); }), "");
  }
  fmt::print("Ran {} cases with the {} kernels\n", cases.size(), cpu_instruction_set());
}

}  // namespace
}  // namespace strop::testing
