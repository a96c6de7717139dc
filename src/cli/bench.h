#pragma once

#include <functional>
#include <memory>

#include "cli/command.h"
#include "measure/endpoint.h"
#include "serve/client/options.h"

namespace strop::cli {

using EndpointOpener = std::function<std::shared_ptr<const Endpoint>(const serve::ClientOptions&)>;

/// `strop bench` in a program that has the network client. Without one, `--url` hands over to that program.
std::unique_ptr<Command> bench_command_with(EndpointOpener open);

}  // namespace strop::cli
