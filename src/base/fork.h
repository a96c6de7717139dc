#pragma once

// A child of `fork` has one thread. These two keep it from waiting for the others, or for a lock that one of them held.

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

namespace strop {

/// Holds `mutex`, and makes `fork` wait meanwhile, so that a child finds it free and what it guards whole. Its holder
/// must not wait for a thread that may fork, and so must not call into Python.
class ForkSafeLock {
 public:
  explicit ForkSafeLock(std::mutex& mutex);
  ~ForkSafeLock();
  ForkSafeLock(const ForkSafeLock&) = delete;
  ForkSafeLock& operator=(const ForkSafeLock&) = delete;

 private:
  std::mutex& mutex_;
};

/// Grows by one in the child at each `fork`.
uint64_t fork_count();

/// An object that a child makes anew when it first needs it. The parent's is abandoned, since its destructor would wait
/// for threads that the child does not have.
template <typename T>
class PerProcess {
 public:
  explicit PerProcess(std::function<std::unique_ptr<T>()> make = [] { return std::make_unique<T>(); })
      : make_(std::move(make)), value_(make_().release()) {}
  ~PerProcess() {
    if (made_at_ == fork_count()) delete value_;
  }
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;

  T& get() {
    if (made_at_.load(std::memory_order_acquire) != fork_count()) renew();
    return *value_;
  }

 private:
  void renew() {
    const ForkSafeLock lock(mutex_);
    if (made_at_ == fork_count()) return;
    value_ = make_().release();
    made_at_ = fork_count();
  }

  std::function<std::unique_ptr<T>()> make_;
  std::atomic<uint64_t> made_at_ = fork_count();
  T* value_;
  std::mutex mutex_;
};

}  // namespace strop
