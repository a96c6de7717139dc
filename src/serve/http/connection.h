#pragma once

#include <memory>

#include "serve/http/routes.h"
#include "serve/http/stream.h"

namespace strop::serve {

/// Reads one client's requests and answers them in turn. Only its stream's thread may call it.
class Connection {
 public:
  virtual ~Connection() = default;

  /// With `surplus`, its first request gets a 503.
  virtual void start(bool surplus) = 0;
  /// Closes it if the client has taken too long.
  virtual void check_time(Clock::time_point now) = 0;
  /// Closes it now if it is between requests, and otherwise after its answer.
  virtual void drain() = 0;
  virtual void close() = 0;
};

/// `closed` is called once.
std::shared_ptr<Connection> make_connection(std::unique_ptr<Stream> stream, Server& server, Router& router,
                                            std::function<void()> closed);

}  // namespace strop::serve
