// Reads any bytes as the body of an inference, with raw tensors after the first zero byte. What can be read must come
// back the same from the JSON and from the binary form of an answer.

#include "harness.h"
#include "serve/http/inference.h"

namespace strop::fuzz {
namespace {

using namespace serve;

DecodedInference decode(std::string_view body, size_t json_bytes) {
  return decode_inference({.json_bytes = json_bytes, .body = body}, [&](uint64_t bytes) {
    require(bytes <= 32 * body.size(), "a tensor's memory is bounded by the body");
  });
}

void check_round_trip(const NamedTensor& input, bool binary) {
  const HttpResponse answer = encode_inference({.outputs = {input}}, {.binary = binary});
  // An answer's outputs have the form of a request's inputs.
  std::string body = "{\"in" + answer.body.substr(answer.body.find("puts\""));
  const size_t json_bytes = body.size();
  for (const Tensor& raw : answer.tensors) body.append(reinterpret_cast<const char*>(raw.bytes()), raw.byte_size());
  const Tensor back = decode(body, json_bytes).request.inputs.at(0).tensor;
  require(back.shape() == input.tensor.shape(), "an answer keeps the shape");
  // JSON has only one NaN.
  require(back.same_bits(input.tensor) || (!binary && body.find("NaN") != std::string::npos),
          "an answer keeps every bit");
}

}  // namespace
}  // namespace strop::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace strop;
  std::string body(fuzz::begin_case(data, size));
  const size_t json_bytes = std::min(body.find('\0'), body.size());
  body.erase(json_bytes, 1);
  try {
    const serve::DecodedInference decoded = fuzz::decode(body, json_bytes);
    for (const NamedTensor& input : decoded.request.inputs) {
      fuzz::check_round_trip(input, true);
      fuzz::check_round_trip(input, false);
    }
  } catch (const Error&) {
    // Most bytes are no request, and not every string is text.
  }
  return 0;
}
