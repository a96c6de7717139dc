#pragma once

#include <functional>
#include <memory>

#include "backends/cuda/chip.h"
#include "backends/cuda/driver/api.h"

namespace strop::cuda {

/// One of the driver's objects, which goes with the last copy.
using Handle = std::shared_ptr<void>;

/// CUDA's names for the legacy default stream, which 0 is too, and for the calling thread's own.
inline constexpr uintptr_t kDefaultStream = 1;
inline constexpr uintptr_t kThreadStream = 2;

/// A stream that is the caller's.
Handle borrowed_stream(uintptr_t stream);
/// The same, for a run. Fails if it is capturing a graph.
Handle callers_stream(uintptr_t stream);
/// `stream`, or for a thread's own the default stream, whose later work follows it and which any thread can name.
Handle lasting(const Handle& stream);

/// A GPU and its primary context, which PyTorch and CuPy use too. Both last as long as the process.
class Gpu {
 public:
  /// Makes the context this thread's for as long as it lives. All the driver's calls need that.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  /// Throws `Unavailable`.
  static const Gpu& open(int ordinal);

  /// Has `release` called on `raw`, with the context current, when the last copy goes.
  Handle own(void* raw, std::function<void(void*)> release) const;
  /// It does not wait for the default stream.
  Handle new_stream() const;
  Handle new_event(bool timed = false) const;
  /// Pinned memory of the host, which kernels can reach at the same address.
  Handle new_pinned(size_t bytes) const;
  /// A graph, ready to launch, of what `enqueue` puts on the stream that it is given.
  Handle capture(const std::function<void(void* stream)>& enqueue) const;
  /// Waits for every stream, the caller's too.
  void wait() const;

  int ordinal = 0;
  Chip chip;
  /// Whether a kernel in a graph can be set up while the one before it runs.
  bool overlaps_launches = false;

 private:
  void* context_ = nullptr;
};

void record(const Handle& event, const Handle& stream);
/// Has each launch of the graph that `stream` is capturing record the event.
void record_in_graph(const Handle& event, void* stream);
/// Makes later work on `stream` wait for `event`.
void wait_on(const Handle& stream, const Handle& event);
bool has_happened(const Handle& event);
void wait_for_event(const Handle& event);
void wait_for_stream(const Handle& stream);
double seconds_between(const Handle& first, const Handle& second);

}  // namespace strop::cuda
