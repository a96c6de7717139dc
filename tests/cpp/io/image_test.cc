#include "io/image.h"

#include <stb_image_write.h>

#include "io/scratch.h"

namespace strop::testing {
namespace {

class Image : public ::testing::Test {
 protected:
  /// Four pixels wide and two high. Red counts the columns in tens, green is 100 and blue 200.
  Image() {
    std::vector<uint8_t> pixels;
    for (int i = 0; i < 8; ++i) pixels.insert(pixels.end(), {static_cast<uint8_t>(10 * (i % 4)), 100, 200});
    stbi_write_png(png.c_str(), 4, 2, 3, pixels.data(), 0);
    stbi_write_jpg(jpeg.c_str(), 4, 2, 3, pixels.data(), 100);
  }

  Tensor read(const Dims& dims, const ImageOptions& options = {}, DType dtype = DType::kU8) const {
    return read_image(png, {dtype, dims}, options).tensor;
  }

  const Scratch scratch;
  const std::string png = scratch / "a.png";
  const std::string jpeg = scratch / "a.JPG";
  const Dim free = Dim::unknown();
};

TEST_F(Image, DecodesBothFormats) {
  EXPECT_TRUE(is_image_path(jpeg));
  EXPECT_FALSE(is_image_path("png.npy"));
  const Tensor exact = decode_image(contents(png));
  EXPECT_EQ(describe(exact), "uint8[2, 4, 3]");
  EXPECT_EQ(exact.to_ints()[3], 10);
  EXPECT_LT(relative_error(decode_image(contents(jpeg)).cast(DType::kF32), exact.cast(DType::kF32)), 0.02);
}

TEST_F(Image, FindsTheLayout) {
  EXPECT_EQ(read({free, 3, free, free}).shape(), (Shape{1, 3, 2, 4}));
  EXPECT_EQ(read({2, free, free, 3}).shape(), (Shape{2, 2, 4, 3}));
  EXPECT_EQ(read({1, 1, 8, free}).shape(), (Shape{1, 1, 8, 16}));
  EXPECT_EQ(read({5, 6}).shape(), (Shape{5, 6}));
  EXPECT_FAILS(read({1, 8, 8, 8}), "1, 3 or 4 channels");
  EXPECT_FAILS(read({8}), "2 to 4 axes");
  EXPECT_FAILS(read({3, 1 << 20, 1 << 20}), "an image cannot be");
}

TEST_F(Image, CropsAndPadsAboutTheMiddle) {
  EXPECT_EQ(read({3, 2, 2}, {.resize = "crop"}).to_ints(),
            (Ints{10, 20, 10, 20, 100, 100, 100, 100, 200, 200, 200, 200}));
  const Ints padded = read({3, 4, 4}, {.resize = "pad"}).to_ints();
  EXPECT_EQ(Ints(padded.begin(), padded.begin() + 16), (Ints{0, 0, 0, 0, 0, 10, 20, 30, 0, 10, 20, 30, 0, 0, 0, 0}));
  EXPECT_FAILS(read({3, 2, 2}, {.resize = "squash"}), "stretch, crop or pad");
}

TEST_F(Image, NormalisesInTheModelsChannelOrder) {
  const ImageOptions options = {.scale = 0.5, .mean = {20, 10, 0}, .deviation = {2}, .bgr = true};
  const ImageInput input = read_image(png, {DType::kF32, {2, 4, 3}}, options);
  const Ints values = input.tensor.to_ints();
  EXPECT_EQ(Ints(values.begin() + 6, values.begin() + 9), (Ints{40, 20, 5}));
  EXPECT_EQ(input.description, "4x2, BGR, (pixel * 0.5 - [20, 10, 0]) / [2]");
  EXPECT_FAILS(read({3, 2, 2}, {.mean = {1, 2}}, DType::kF32), "1 or 3 values");
}

TEST_F(Image, RefusesOtherFiles) {
  write_file(png, contents(png).substr(0, 60));
  EXPECT_FAILS(read({3, 2, 2}), "truncated or corrupt");
  write_file(png, "<html>Not found</html>");
  EXPECT_FAILS(read({3, 2, 2}), "HTML");
}

}  // namespace
}  // namespace strop::testing
