#include "io/image.h"

#include <fmt/format.h>
#include <stb_image.h>
#include <stb_image_resize.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <limits>

#include "base/error.h"
#include "base/memory.h"
#include "base/strided_copy.h"
#include "io/file_kind.h"
#include "io/files.h"
#include "io/tensor_files.h"

namespace strop {
namespace {

/// stb counts bytes in an `int`.
constexpr int64_t kMaxImageBytes = std::numeric_limits<int>::max();
/// The decoder's and the resizer's own buffers, as a multiple of the pixels of one channel.
constexpr size_t kWorkingBytesPerPixel = 24;

struct Size {
  int64_t height;
  int64_t width;
};

/// Where an input wants what.
struct Layout {
  bool channels_last = false;
  int channels = 3;
  Dim height;
  Dim width;
  /// Absent where there is no such axis.
  std::optional<int64_t> batch;
  bool has_channel_axis = true;
};

bool is_channel_count(const Dim& size) { return size == 1 || size == 3 || size == 4; }

Layout layout_of(const Fact& input) {
  Dims dims = input.shape.value_or(unknown_dims(4));
  if (dims.size() == 2) return {.channels = 1, .height = dims[0], .width = dims[1], .has_channel_axis = false};
  Layout layout;
  if (dims.size() == 4) {
    layout.batch = dims[0].is_constant() ? dims[0].value() : 1;
    dims.erase(dims.begin());
  }
  if (dims.size() != 3) fail("an image needs an input of 2 to 4 axes, not {}", describe(input));
  layout.channels_last = !is_channel_count(dims[0]) && (is_channel_count(dims[2]) || dims[0].is_constant());
  const Dim& channels = dims[layout.channels_last ? 2 : 0];
  if (channels.is_constant() && !is_channel_count(channels)) {
    fail("an image needs an axis of 1, 3 or 4 channels, and {} has none", describe(input));
  }
  if (channels.is_constant()) layout.channels = static_cast<int>(channels.value());
  layout.height = dims[layout.channels_last ? 0 : 1];
  layout.width = dims[layout.channels_last ? 1 : 2];
  return layout;
}

void check_size(Size size) {
  if (size.height < 1 || size.width < 1 || size.height > kMaxImageBytes / 4 / size.width) {
    fail("an image cannot be {}x{}", size.width, size.height);
  }
  check_memory(size.height * size.width, kWorkingBytesPerPixel);
}

int64_t scaled(int64_t size, double factor) { return std::llround(std::clamp(size * factor, 1.0, 1e15)); }

/// The largest size of the proportions of `shape` that fits in `bounds`.
Size fit(Size shape, Size bounds) {
  const double factor = std::min(1.0 * bounds.height / shape.height, 1.0 * bounds.width / shape.width);
  return {scaled(shape.height, factor), scaled(shape.width, factor)};
}

/// One free side follows the image's proportions.
Size target_size(const Layout& layout, Size image) {
  const auto bound = [](const Dim& side) {
    return side.is_constant() ? side.value() : std::numeric_limits<int64_t>::max();
  };
  if (layout.height.is_constant() && layout.width.is_constant()) return {layout.height.value(), layout.width.value()};
  if (!layout.height.is_constant() && !layout.width.is_constant()) return image;
  return fit(image, {bound(layout.height), bound(layout.width)});
}

/// The offset of a part in the middle of `image`.
int64_t middle_of(const Tensor& image, Size part) {
  return ((image.dim(0) - part.height) / 2 * image.dim(1) + (image.dim(1) - part.width) / 2) * image.dim(2);
}

/// Bilinear, and averaging where it shrinks.
Tensor stretch(const Tensor& image, Size size) {
  if (image.dim(0) == size.height && image.dim(1) == size.width) return image;
  Tensor result(DType::kU8, {size.height, size.width, image.dim(2)});
  if (stbir_resize_uint8_generic(image.data<uint8_t>().data(), image.dim(1), image.dim(0), 0,
                                 result.mutable_data<uint8_t>().data(), size.width, size.height, 0, image.dim(2),
                                 STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                                 STBIR_COLORSPACE_LINEAR, nullptr) == 0) {
    fail("there is not enough memory to resize the image");
  }
  return result;
}

Tensor resize(const Tensor& image, Size size, const std::string& mode) {
  check_size(size);
  const Size own = {image.dim(0), image.dim(1)};
  if (mode == "stretch") return stretch(image, size);
  if (mode == "crop") {
    const Size part = fit(size, own);
    const Shape shape = {part.height, part.width, image.dim(2)};
    return stretch(image.strided(shape, dense_strides(image.shape()), middle_of(image, part)), size);
  }
  if (mode != "pad") fail("'{}' is not a way to resize; choose stretch, crop or pad", mode);
  const Size part = fit(own, size);
  const Tensor inner = stretch(image, part);
  Tensor field = Tensor::zeros(DType::kU8, {size.height, size.width, image.dim(2)});
  strided_copy(inner.shape(), 1, inner.bytes(), dense_strides(inner.shape()),
               field.mutable_bytes() + middle_of(field, part), dense_strides(field.shape()));
  return field;
}

void swap_red_and_blue(Tensor& image) {
  const std::span<uint8_t> pixels = image.mutable_data<uint8_t>();
  for (size_t i = 0; i < pixels.size(); i += image.dim(2)) std::swap(pixels[i], pixels[i + 2]);
}

Tensor normalize(const Tensor& image, DType dtype, const ImageOptions& options) {
  const size_t channels = image.dim(2);
  for (const size_t count : {options.mean.size(), options.deviation.size()}) {
    if (count != 1 && count != channels)
      fail("the mean and the deviation need 1 or {} values, not {}", channels, count);
  }
  if (std::ranges::count(options.deviation, 0.0) > 0) fail("the deviation cannot be 0");
  std::vector<double> values = image.to_doubles();
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = (values[i] * options.scale - options.mean[i % options.mean.size()]) /
                options.deviation[i % options.deviation.size()];
  }
  return Tensor::from_doubles(dtype, image.shape(), values);
}

Tensor arrange(Tensor image, const Layout& layout) {
  if (!layout.has_channel_axis) return image.reshaped({image.dim(0), image.dim(1)});
  if (!layout.channels_last) image = image.transposed(Ints{2, 0, 1});
  return layout.batch ? image.broadcast_to({*layout.batch, image.dim(0), image.dim(1), image.dim(2)}) : image;
}

bool is_png_or_jpeg(std::string_view bytes) { return bytes.starts_with("\x89PNG") || bytes.starts_with("\xff\xd8"); }

Tensor read_pixels(const std::string& path, int channels) {
  const SharedBytes file = map_file(path);
  try {
    return decode_image(file.view, channels);
  } catch (const Error& error) {
    if (is_png_or_jpeg(file.view)) fail("cannot read '{}': {}", path, error.what());
    fail_on_file(path, file.view, "a PNG or JPEG image", "it starts as neither");
  }
}

}  // namespace

bool is_image_path(std::string_view path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg";
}

Tensor decode_image(std::string_view bytes, int channels) {
  // stb would try its other, less hardened decoders too.
  if (!is_png_or_jpeg(bytes)) fail("the data is not a PNG or JPEG image");
  if (!is_channel_count(channels)) fail("an image cannot have {} channels", channels);
  if (std::ssize(bytes) > kMaxImageBytes) fail("the image is over 2 GB");
  const auto* data = reinterpret_cast<const stbi_uc*>(bytes.data());
  const int size = static_cast<int>(bytes.size());
  int width = 0, height = 0;
  if (stbi_info_from_memory(data, size, &width, &height, nullptr) == 0) fail("the image's header is corrupt");
  check_size({height, width});
  const std::shared_ptr<void> pixels(stbi_load_from_memory(data, size, &width, &height, nullptr, channels),
                                     stbi_image_free);
  if (!pixels) fail("the image is truncated or corrupt");
  return Tensor::borrow(DType::kU8, {height, width, channels}, pixels.get(), nullptr).clone();
}

ImageInput read_image(const std::string& path, const Fact& input, const ImageOptions& options) {
  const Layout layout = layout_of(input);
  const DType dtype = input.dtype == DType::kUndefined ? DType::kF32 : input.dtype;
  Tensor image = read_pixels(path, layout.channels);
  const Size own = {image.dim(0), image.dim(1)};
  const Size size = target_size(layout, own);
  image = resize(image, size, options.resize);
  const bool is_bgr = options.bgr && layout.channels >= 3;
  if (is_bgr) swap_red_and_blue(image);
  image = is_float(dtype) ? normalize(image, dtype, options) : convert_losslessly(image, dtype);

  std::string description = fmt::format("{}x{}", own.width, own.height);
  if (size.height != own.height || size.width != own.width) {
    description += fmt::format(" to {}x{} ({}, bilinear)", size.width, size.height, options.resize);
  }
  description +=
      layout.channels == 1 ? ", grey" : fmt::format(", {}{}", is_bgr ? "BGR" : "RGB", layout.channels == 4 ? "A" : "");
  description += !is_float(dtype) ? ", 0 to 255"
                                  : fmt::format(", (pixel * {:.6g} - [{}]) / [{}]", options.scale,
                                                fmt::join(options.mean, ", "), fmt::join(options.deviation, ", "));
  return {arrange(image, layout), description};
}

}  // namespace strop
