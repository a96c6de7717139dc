#pragma once

#include <functional>

#include "base/error.h"

namespace strop {

/// Not an `Error`, so that code which recovers from a model's faults lets it pass.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the run was cancelled") {}
};

/// While it lives, long work on this thread calls `cancelled` now and then, and stops when it returns true.
class CancelScope {
 public:
  explicit CancelScope(std::function<bool()> cancelled);
  ~CancelScope();
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;

 private:
  friend void check_cancelled();
  std::function<bool()> cancelled_;
  CancelScope* outer_;
};

/// Throws `Cancelled` if a `CancelScope` of this thread asks for it.
void check_cancelled();

}  // namespace strop
