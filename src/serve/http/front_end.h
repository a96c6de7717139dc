#pragma once

#include <memory>

#include "serve/server.h"

namespace strop::serve {

/// Serves HTTP/1.1, over TLS if the server's options have a certificate. Fails if it cannot listen.
std::unique_ptr<FrontEnd> listen_http(Server& server);

}  // namespace strop::serve
