#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// A child, with everything that it starts, whose standard input and output are ours. It is killed with this object.
class Process {
 public:
  explicit Process(const std::vector<std::string>& arguments);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  /// Once this much time has passed, `read` and `write` fail.
  void allow(double seconds);
  /// As `Channel::Read` and `Channel::Write`. A `CancelScope` stops them.
  size_t read(char* buffer, size_t capacity);
  size_t write(std::string_view bytes);

  /// Returns once none of its threads runs.
  void pause() const;
  void resume() const;
  void end_input() const;
  /// Ends its input, gives it `grace_seconds` to exit, and kills what is left. Returns how it ended, with the last
  /// line of its standard error.
  std::string finish(double grace_seconds);

 private:
  void wait_for(short event);
  bool read_errors();

  pid_t pid_ = 0;
  int socket_ = -1;
  int errors_ = -1;
  std::string last_errors_;
  int64_t start_ns_ = 0;
  double allowed_seconds_ = 0;
};

}  // namespace strop
