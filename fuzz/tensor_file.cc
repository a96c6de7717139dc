// Reads any bytes as a .npy, .npz, .pb, PNG or JPEG file. What can be read must survive being written.

#include "harness.h"
#include "io/image.h"
#include "io/numpy.h"
#include "io/tensor_files.h"
#include "io/value_proto.h"

namespace strop::fuzz {
namespace {

std::vector<NamedTensor> try_decode(std::string_view bytes) {
  try {
    if (bytes.starts_with("\x89PNG") || bytes.starts_with("\xff\xd8")) return {{"", decode_image(bytes)}};
    return decode_tensors(bytes);
  } catch (const Error&) {
    return {};
  }
}

void check(const Tensor& tensor) {
  const std::string written = encode_value(tensor, "x").to_string();
  if (tensor && !is_container(tensor.dtype())) {
    require(decode_tensors(written).at(0).tensor.same_bits(tensor), "a .pb file keeps every bit");
  }
  try {
    require(decode_npy(encode_npy(tensor)).shape() == tensor.shape(), "a .npy file keeps the shape");
    convert_losslessly(tensor, DType::kI16);
  } catch (const Error&) {
    // Not every tensor has a NumPy form or fits the type.
  }
}

}  // namespace
}  // namespace strop::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace strop;
  const std::vector<NamedTensor> tensors = fuzz::try_decode(fuzz::begin_case(data, size));
  set_memory_limit(4 * fuzz::kMemoryLimit);  // Room for the copies.
  for (const NamedTensor& named : tensors) fuzz::check(named.tensor);
  return 0;
}
