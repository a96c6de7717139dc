#pragma once

#include <set>
#include <string>
#include <utility>

namespace strop {

/// While it lives, this thread's sessions announce the same fallbacks only once. It is for jobs that load a model
/// often.
class QuietRepeats {
 public:
  QuietRepeats() : outer_(std::exchange(current_, this)) {}
  ~QuietRepeats() { current_ = outer_; }
  QuietRepeats(const QuietRepeats&) = delete;
  QuietRepeats& operator=(const QuietRepeats&) = delete;

  static bool is_repeat(const std::string& text) { return current_ != nullptr && !current_->said_.insert(text).second; }

 private:
  static inline thread_local QuietRepeats* current_ = nullptr;

  QuietRepeats* outer_;
  std::set<std::string> said_;
};

}  // namespace strop
