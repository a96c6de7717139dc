#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/fact.h"

namespace strop {

/// How an image becomes a model's input.
struct ImageOptions {
  /// `stretch` ignores the aspect ratio, `crop` fills the input and cuts the overhang evenly, and `pad` fits the whole
  /// image in the middle of a black field.
  std::string resize = "stretch";
  /// A float element is `(pixel * scale - mean) / deviation`. The lists hold one value, or one for each of the model's
  /// channels. An integer input gets the pixels as they are.
  double scale = 1.0 / 255;
  std::vector<double> mean = {0};
  std::vector<double> deviation = {1};
  bool bgr = false;
};

struct ImageInput {
  Tensor tensor;
  /// What was done, to show to the user.
  std::string description;
};

/// Whether a path ends in `.png`, `.jpg` or `.jpeg`, in any case.
bool is_image_path(std::string_view path);

/// Decodes a PNG or JPEG to uint8 `[height, width, channels]`. `channels` is 1 (grey), 3 (RGB) or 4 (RGBA).
Tensor decode_image(std::string_view bytes, int channels = 3);

/// Reads a PNG or JPEG for an input of 2 to 4 axes, with channels first or last. Free sizes take the image's own.
ImageInput read_image(const std::string& path, const Fact& input, const ImageOptions& options = {});

}  // namespace strop
