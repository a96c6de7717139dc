#include "base/fork.h"

#include <pthread.h>

namespace strop {
namespace {

// Holders of a lock read it, and `fork` writes it. It prefers readers, so a holder may wait for workers that take
// locks.
pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
std::atomic<uint64_t> forks = 0;

void enter_child() {
  pthread_rwlock_init(&gate, nullptr);  // Unlocking would not do: the lock remembers the parent's thread.
  ++forks;
}

[[maybe_unused]] const int kRegistered =
    pthread_atfork([] { pthread_rwlock_wrlock(&gate); }, [] { pthread_rwlock_unlock(&gate); }, enter_child);

}  // namespace

ForkSafeLock::ForkSafeLock(std::mutex& mutex) : mutex_(mutex) {
  pthread_rwlock_rdlock(&gate);
  mutex_.lock();
}

ForkSafeLock::~ForkSafeLock() {
  mutex_.unlock();
  pthread_rwlock_unlock(&gate);
}

uint64_t fork_count() { return forks.load(std::memory_order_relaxed); }

}  // namespace strop
