#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "io/protos.h"
#include "io/scratch.h"

namespace {
int renames_until_exit = -1;
}

/// Stands in for the C library's, so that a test can end the process between any two steps of a write.
extern "C" int rename(const char* from, const char* to) noexcept {
  if (renames_until_exit-- == 0) _exit(0);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

namespace strop::testing {
namespace {

namespace fs = std::filesystem;
using FileNames = std::set<std::string>;

std::string entry(const std::string& key, const std::string& value) {
  return field(fields::tensor::kExternalData, field(fields::entry::kKey, key) + field(fields::entry::kValue, value));
}

/// A model whose output is four bytes from `location`.
std::string model_reading(const std::string& location, const std::string& more = {}) {
  const std::string tensor = tensor_header(DType::kU8, {4}) + number_field(fields::tensor::kDataLocation, 1);
  return model_of(field(fields::graph::kInitializer, tensor + entry("location", location) + more) + output("w"));
}

Tensor weights_of(const std::string& path) { return read_model(path).graph->outputs()[0]->fact.value; }

Model model_holding(const Tensor& weights) { return parse(model_of(initializer("w", weights) + output("w"))); }

class ExternalData : public ::testing::Test {
 protected:
  ExternalData() {
    fs::create_directories(scratch / "model/deeper");
    write_file(scratch / "model/deeper/weights", "\1\2\3\4\5\6");
    write_file(scratch / "model-sibling", "\1\2\3\4");
  }

  Ints load(const std::string& location, const std::string& more = {}) {
    write_file(scratch / "model/m.onnx", model_reading(location, more));
    return weights_of(scratch / "model/m.onnx").to_ints();
  }

  Scratch scratch;
};

TEST_F(ExternalData, ReadsFromAnOffset) {
  EXPECT_EQ(load("deeper/weights"), (Ints{1, 2, 3, 4}));
  EXPECT_EQ(load("./deeper/../deeper/weights", entry("offset", "2") + entry("length", "4")), (Ints{3, 4, 5, 6}));
}

TEST_F(ExternalData, StaysInsideTheFile) {
  EXPECT_FAILS(load("deeper/weights", entry("offset", "3")), "is truncated");
  EXPECT_FAILS(load("deeper/weights", entry("offset", "18446744073709551614")), "is truncated");
  EXPECT_FAILS(load("deeper/weights", entry("offset", "-1")), "has the offset '-1'");
  EXPECT_FAILS(load("deeper/weights", entry("length", "5")), "needs 4 bytes, but there are 5");
}

TEST_F(ExternalData, StaysInsideTheFolder) {
  fs::create_symlink("../model-sibling", scratch / "model/link");
  fs::create_directory_symlink("..", scratch / "model/up");
  for (const std::string& location : Names{"../model-sibling", scratch / "model-sibling", "link", "up/model-sibling"}) {
    EXPECT_FAILS(load(location), "outside the model's folder") << location;
  }
  EXPECT_FAILS(load("absent/../link"), "is missing");
  EXPECT_FAILS(load(std::string("link\0", 5)), "no valid location");
}

TEST_F(ExternalData, NamesWhatIsWrongWithTheFile) {
  write_file(scratch / "model/pointer", "version https://git-lfs.github.com/spec/v1\n");
  ASSERT_EQ(mkfifo((scratch / "model/pipe").c_str(), 0600), 0);
  EXPECT_FAILS(load("absent.data"), "'absent.data' is missing");
  EXPECT_FAILS(load("pointer"), "Git LFS pointer");
  EXPECT_FAILS(load("deeper"), "is a folder");
  EXPECT_FAILS(load("pipe"), "not a regular file");
  EXPECT_FAILS(parse(model_reading("weights")), "must be loaded by path");
}

TEST_F(ExternalData, FollowsAHuggingFaceCache) {
  fs::create_directories(scratch / "blobs");
  fs::create_directories(scratch / "snapshots/main/onnx");
  write_file(scratch / "blobs/aa", model_reading("model.onnx_data"));
  write_file(scratch / "blobs/bb", "\4\3\2\1");
  fs::create_symlink("../../../blobs/aa", scratch / "snapshots/main/onnx/model.onnx");
  fs::create_symlink("../../../blobs/bb", scratch / "snapshots/main/onnx/model.onnx_data");
  EXPECT_EQ(weights_of(scratch / "snapshots/main/onnx/model.onnx").to_ints(), (Ints{4, 3, 2, 1}));
}

/// Makes writes past `bytes` fail, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : old_handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &old_);
    const rlimit limit = {bytes, old_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &old_);
    std::signal(SIGXFSZ, old_handler_);
  }

 private:
  rlimit old_;
  sighandler_t old_handler_;
};

class Replacing : public ::testing::TestWithParam<bool> {
 protected:
  Replacing() { write_model(model_holding(weights), path, options); }

  FileNames expected_names() const { return GetParam() ? FileNames{"m.onnx", "m.onnx.data"} : FileNames{"m.onnx"}; }

  const Scratch scratch;
  const std::string path = scratch / "m.onnx";
  const WriteOptions options = {.external_data = GetParam()};
  const Tensor weights = random_tensor({100'000}, 1);
};

TEST_P(Replacing, TheOutputMayBeTheInput) {
  const std::string before = contents(path);
  const Model model = read_model(path);
  write_model(model, path, options);
  EXPECT_TRUE(contents(path) == before);
  EXPECT_TRUE(weights_of(path).same_bits(weights));
  EXPECT_TRUE(model.graph->outputs()[0]->fact.value.same_bits(weights));
  EXPECT_EQ(scratch.names(), expected_names());
}

TEST_P(Replacing, AFullDiskLosesNothing) {
  const Model other = model_holding(random_tensor({100'000}, 2));
  {
    const FileSizeLimit limit(10'000);
    EXPECT_FAILS(write_model(other, path, options), "cannot write");
  }
  EXPECT_TRUE(weights_of(path).same_bits(weights));
  EXPECT_EQ(scratch.names(), expected_names());
}

TEST_P(Replacing, AKillLeavesTheOldModelOrTheNew) {
  const Tensor other = random_tensor({200'000}, 2);
  for (int step = 0; step < (GetParam() ? 3 : 1); ++step) {
    write_model(model_holding(weights), path, options);
    const auto write_and_die = [&] {
      renames_until_exit = step;
      write_model(model_holding(other), path, options);
    };
    EXPECT_EXIT(write_and_die(), ::testing::ExitedWithCode(0), "");
    EXPECT_TRUE(weights_of(path).same_bits(step == 0 ? weights : other)) << step;
  }
}

TEST_P(Replacing, KeepsLinksAndPermissions) {
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("m.onnx", scratch / "link.onnx");
  const Tensor other = random_tensor({1000}, 2);
  write_model(model_holding(other), scratch / "link.onnx", options);
  EXPECT_TRUE(fs::is_symlink(scratch / "link.onnx"));
  EXPECT_TRUE(weights_of(path).same_bits(other));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

INSTANTIATE_TEST_SUITE_P(WithExternalData, Replacing, ::testing::Bool());

}  // namespace
}  // namespace strop::testing
