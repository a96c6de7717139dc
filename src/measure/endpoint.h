#pragma once

#include <memory>
#include <string>
#include <vector>

#include "measure/streams.h"

namespace strop {

struct EndpointInfo {
  std::string url;
  /// `http` or `grpc`.
  std::string protocol;
  /// How tensors travel: `binary` or `json`.
  std::string tensors;
  /// What the server calls itself.
  std::string server;
  std::string version;
};

/// One model of an inference server. The network code is in `serve/client`, and so outside the library.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  virtual const EndpointInfo& info() const = 0;
  /// A graph that has the model's inputs and nothing else.
  virtual ModelSource model() const = 0;
  /// `count` callers, each with a connection of its own, that send `inputs`. Their processor time is the client's.
  virtual std::vector<Stream> connect(const std::vector<NamedTensor>& inputs, int count) const = 0;
};

}  // namespace strop
