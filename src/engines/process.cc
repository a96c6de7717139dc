#include "engines/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "base/cancel.h"
#include "base/log.h"
#include "base/text.h"
#include "base/trace.h"

namespace strop {
namespace {

constexpr int kPollMs = 100;
constexpr size_t kErrorBytesKept = 400;

double elapsed(int64_t start_ns) { return static_cast<double>(now_ns() - start_ns) * 1e-9; }

bool has_exited(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

std::string last_line(std::string text) {
  text.erase(text.find_last_not_of(" \r\n") + 1);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

Process::Process(const std::vector<std::string>& arguments) {
  // A socket, because writing to a dead child's pipe would raise SIGPIPE in our caller.
  int sockets[2] = {-1, -1}, errors[2] = {-1, -1};
  int problem = 0;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0 || pipe2(errors, O_CLOEXEC) != 0) {
    problem = errno;
  } else {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors[1], STDERR_FILENO);
    // A group of its own can be signalled as one, and the kernel hangs up on a stopped one whose parent dies.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    std::vector<char*> argv;
    for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
    argv.push_back(nullptr);
    problem = posix_spawnp(&pid_, argv[0], &actions, &attributes, argv.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
  }
  close(sockets[1]);
  close(errors[1]);
  if (problem != 0) {
    close(sockets[0]);
    close(errors[0]);
    fail("cannot start '{}': {}", arguments[0], std::strerror(problem));
  }
  socket_ = sockets[0];
  errors_ = errors[0];
  fcntl(errors_, F_SETFL, O_NONBLOCK);
}

Process::~Process() {
  finish(0);
  close(socket_);
  close(errors_);
}

void Process::allow(double seconds) {
  start_ns_ = now_ns();
  allowed_seconds_ = seconds;
}

bool Process::read_errors() {
  char buffer[1 << 16];
  const ssize_t count = ::read(errors_, buffer, sizeof buffer);
  if (count == 0) close(std::exchange(errors_, -1));
  if (count <= 0) return false;
  const std::string_view text(buffer, count);
  log(LogLevel::kDebug, "worker: {}", printable_lines(text));
  last_errors_ += text;
  if (last_errors_.size() > kErrorBytesKept) last_errors_.erase(0, last_errors_.size() - kErrorBytesKept);
  return true;
}

void Process::wait_for(short event) {
  for (;;) {
    check_cancelled();
    if (elapsed(start_ns_) > allowed_seconds_)
      fail("the worker gave no answer in {}", format_seconds(allowed_seconds_));
    pollfd waits[] = {{socket_, event, 0}, {errors_, POLLIN, 0}};
    const int ready = poll(waits, 2, kPollMs);
    if (waits[1].revents != 0) read_errors();
    if (waits[0].revents != 0) return;
    // Something that it started may hold the socket open after its death.
    if (ready == 0 && has_exited(pid_)) shutdown(socket_, SHUT_RDWR);
  }
}

size_t Process::read(char* buffer, size_t capacity) {
  wait_for(POLLIN);
  return std::max<ssize_t>(recv(socket_, buffer, capacity, MSG_DONTWAIT), 0);
}

size_t Process::write(std::string_view bytes) {
  wait_for(POLLOUT);
  const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count >= 0) return count;
  return errno == EAGAIN ? 0 : bytes.size();  // If it has gone, the next read says so.
}

void Process::pause() const {
  if (pid_ == 0 || kill(-pid_, SIGSTOP) != 0) return;
  siginfo_t info;
  while (waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT) != 0 && errno == EINTR) {
  }
}

void Process::resume() const {
  if (pid_ != 0) kill(-pid_, SIGCONT);
}

void Process::end_input() const { shutdown(socket_, SHUT_WR); }

std::string Process::finish(double grace_seconds) {
  if (pid_ == 0) return {};
  end_input();
  for (const int64_t start = now_ns(); !has_exited(pid_) && elapsed(start) < grace_seconds;) {
    if (!read_errors()) poll(nullptr, 0, 5);
  }
  const bool exited = has_exited(pid_);
  kill(-pid_, SIGKILL);  // The child is not reaped yet, so its number cannot be another's.
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  read_errors();

  std::string ending = !exited             ? "closed its output"
                       : WIFEXITED(status) ? fmt::format("exited with status {}", WEXITSTATUS(status))
                                           : fmt::format("died ({})", strsignal(WTERMSIG(status)));
  if (const std::string line = last_line(last_errors_); !line.empty()) ending += ": " + line;
  return ending;
}

}  // namespace strop
