#pragma once

#include <memory>

#include "serve/server.h"

namespace strop::serve {

/// Listens on the `grpc_port` of the server's options. Fails if it cannot.
std::unique_ptr<FrontEnd> listen_grpc(Server& server);

}  // namespace strop::serve
