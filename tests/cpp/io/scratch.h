#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>

#include "io/files.h"
#include "support/tensors.h"

#define EXPECT_FAILS(expression, text) \
  EXPECT_THAT(strop::testing::error_of([&] { static_cast<void>(expression); }), ::testing::HasSubstr(text))

namespace strop::testing {

/// A folder that lasts for one test.
class Scratch {
 public:
  Scratch() : path_(::testing::TempDir() + "strop-XXXXXX") { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ~Scratch() { std::filesystem::remove_all(path_); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  std::set<std::string> names() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(path_)) names.insert(entry.path().filename());
    return names;
  }

 private:
  std::string path_;
};

inline std::string contents(const std::string& path) { return std::string(map_file(path).view); }

}  // namespace strop::testing
