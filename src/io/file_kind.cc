#include "io/file_kind.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"

namespace strop {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view kind;
};

constexpr std::string_view kCheckpoint = "a PyTorch checkpoint; export the model with torch.onnx.export";

constexpr Signature kSignatures[] = {
    {0, "\x80\x02\x8a\x0a"sv, kCheckpoint},
    {0, "\x80\x02"sv, "a Python pickle"},
    {0, "\x80\x03"sv, "a Python pickle"},
    {0, "\x80\x04"sv, "a Python pickle"},
    {0, "\x80\x05"sv, "a Python pickle"},
    {0, "PK\x03\x04"sv, "a zip archive; unpack it first"},
    {0, "\x1f\x8b"sv, "a gzip archive; unpack it first"},
    {257, "ustar"sv, "a tar archive; unpack it first"},
    {0, "\x89HDF"sv, "an HDF5 file, such as a Keras model; convert it to ONNX first"},
    {0, "GGUF"sv, "a GGUF model; Strop needs an ONNX export"},
    {4, "TFL3"sv, "a TensorFlow Lite model; convert it to ONNX first"},
    {4, "ORTM"sv, "a model in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
    {5, "\0\0\0{\""sv, "a safetensors file, which holds only weights; Strop needs an ONNX export"},
    {0, "\x93NUMPY"sv, "a NumPy array"},
    {0, "\x89PNG"sv, "a PNG image"},
    {0, "\xff\xd8\xff"sv, "a JPEG image"},
};

bool is_text(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](uint8_t c) { return c >= ' ' || std::isspace(c); });
}

}  // namespace

bool is_lfs_pointer(std::string_view bytes) { return bytes.starts_with("version https://git-lfs"); }

std::string_view guess_file_kind(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  if (is_lfs_pointer(bytes)) return "a Git LFS pointer; fetch the real file with 'git lfs pull'";
  const std::string_view head = bytes.substr(0, 512);
  if (head.starts_with("PK") && head.find("data.pkl") != head.npos) return kCheckpoint;
  for (const auto& [offset, magic, kind] : kSignatures) {
    if (head.size() >= offset && head.substr(offset).starts_with(magic)) return kind;
  }
  if (!is_text(head)) return {};
  const size_t start = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (start != head.npos && head[start] == '<') return "an HTML or XML page; the download probably failed";
  return "a text file";
}

void fail_on_file(const std::string& path, std::string_view bytes, std::string_view expected, std::string_view cause) {
  const std::string_view kind = guess_file_kind(bytes);
  if (!kind.empty()) fail("'{}' is not {}: it is {}", path, expected, kind);
  fail("'{}' is truncated, corrupt or not {}: {}", path, expected, cause);
}

}  // namespace strop
