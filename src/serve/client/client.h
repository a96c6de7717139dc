#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "serve/client/address.h"
#include "serve/client/options.h"
#include "serve/protocol.h"

namespace strop::serve {

/// How one request ended.
struct Exchange {
  enum Result { kAnswered, kRefused, kFailed };

  Result result = kAnswered;
  /// From its first byte sent to the last byte of its answer.
  double seconds = 0;
  std::string reason;
};

/// Sends one request, which was encoded beforehand, and waits. It has a connection to itself, which it opens again
/// when it must, outside the time.
using Caller = std::function<Exchange()>;

struct ServerMetadata {
  std::string name;
  std::string version;
  bool binary_tensors = true;
};

/// One protocol's way to a server. The calls fail with the server's own error.
class Client {
 public:
  virtual ~Client() = default;

  virtual ServerMetadata server_metadata() = 0;
  /// A name may repeat.
  virtual std::vector<std::string> ready_models() = 0;
  virtual std::vector<TensorMetadata> model_inputs(const Address& model) = 0;
  virtual std::vector<Caller> callers(const Address& model, const std::vector<NamedTensor>& inputs, bool binary,
                                      int count) = 0;
};

struct Destination {
  Address address;
  /// The value of that header, or empty.
  std::string authorization;
  std::string ca_file;
  double timeout_seconds = 0;
};

std::unique_ptr<Client> http_client(const Destination& destination);
std::unique_ptr<Client> grpc_client(const Destination& destination);

}  // namespace strop::serve
