#pragma once

#include "serve/http/message.h"
#include "serve/protocol.h"

// The bodies of `POST .../infer`.
namespace strop::serve {

/// How a client wants its answer.
struct AnswerForm {
  std::optional<std::string> id;
  bool binary = false;
  /// Exceptions to `binary`, in the order of the outputs that were asked for.
  std::vector<std::optional<bool>> binary_outputs;
};

struct DecodedInference {
  /// Without the model and its version.
  InferRequest request;
  AnswerForm form;
};

/// Raw tensors borrow from the body. `will_allocate` hears the size of each other tensor first, and may throw.
DecodedInference decode_inference(const HttpRequest& http, const std::function<void(uint64_t)>& will_allocate);
/// `response` holds outputs.
HttpResponse encode_inference(const InferResponse& response, const AnswerForm& form);

}  // namespace strop::serve
