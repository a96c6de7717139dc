#pragma once

#include <memory>

#include "measure/endpoint.h"
#include "serve/client/options.h"

namespace strop::serve {

/// Reads the metadata of the server and of the model. Fails if either does not answer.
std::shared_ptr<const Endpoint> open_endpoint(const ClientOptions& options);

}  // namespace strop::serve
