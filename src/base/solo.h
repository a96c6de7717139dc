#pragma once

#include <functional>

namespace strop {

/// While it lives and `alone` returns true, this thread does all of a `ThreadPool`'s tasks itself. It is asked before
/// each kernel, so a run leaves the other cores to other runs when they come, and takes them back when they go.
class SoloScope {
 public:
  explicit SoloScope(std::function<bool()> alone);
  ~SoloScope();
  SoloScope(const SoloScope&) = delete;
  SoloScope& operator=(const SoloScope&) = delete;

  static bool applies();

 private:
  std::function<bool()> alone_;
  SoloScope* outer_;
};

}  // namespace strop
