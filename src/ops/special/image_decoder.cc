#include <stb_image.h>

#include <algorithm>
#include <climits>

#include "base/memory.h"
#include "ops/special/shared.h"

namespace strop {
namespace {

/// ONNX asks for an empty image where decoding fails. That would hide a format that Strop lacks, so it is an error.
struct ImageDecoder : Operator {
  enum class Format { kRgb, kBgr, kGrey };

  explicit ImageDecoder(const Node& node)
      : format(static_cast<Format>(node.attributes.choice("pixel_format", {"RGB", "BGR", "Grayscale"}))) {
    data_dependent = true;
  }

  int64_t channels() const { return format == Format::kGrey ? 1 : 3; }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kU8);
    out[0] = Fact(DType::kU8, {Dim::unknown(), Dim::unknown(), channels()});
    require_rank(in[0], 1, "the encoded image");
  }

  void reference(const Call& call) const override {
    const std::span<const uint8_t> file = call.in[0].data<uint8_t>();
    const int length = static_cast<int>(std::min<size_t>(file.size(), INT_MAX));
    // Of the formats that stb knows, only those that ONNX lists: PNG, JPEG, BMP and PNM.
    const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
    const auto is_signature = [&](std::string_view signature) { return text.starts_with(signature); };
    constexpr std::string_view kSignatures[] = {"\x89PNG", "\xFF\xD8", "BM", "P5", "P6"};
    int width = 0;
    int height = 0;
    int stored_channels = 0;
    if (std::ranges::none_of(kSignatures, is_signature) ||
        stbi_info_from_memory(file.data(), length, &width, &height, &stored_channels) == 0) {
      fail("the input is not a PNG, JPEG, BMP or PNM image");
    }
    check_memory(static_cast<size_t>(std::abs(int64_t{width} * height)), 16);
    const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
        stbi_load_from_memory(file.data(), length, &width, &height, &stored_channels, 3), stbi_image_free);
    if (!pixels) fail("the image is corrupt");

    call.out[0] = Tensor(DType::kU8, {height, width, channels()});
    uint8_t* target = call.out[0].mutable_data<uint8_t>().data();
    for (int64_t i = 0; i < int64_t{width} * height; ++i) {
      const uint8_t* rgb = pixels.get() + 3 * i;
      if (format == Format::kGrey) {
        *target++ = (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000;  // BT.601 luma.
      } else {
        target = format == Format::kRgb ? std::copy_n(rgb, 3, target) : std::reverse_copy(rgb, rgb + 3, target);
      }
    }
  }

  Format format;
};

}  // namespace

void register_image_decoder(Registry& registry) { registry.add<ImageDecoder>("ImageDecoder", 20); }

}  // namespace strop
