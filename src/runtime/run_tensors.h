#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/tensor.h"
#include "base/trace.h"

namespace strop {

/// Copies a tensor of the host to a device.
using Uploader = std::function<Tensor(const Tensor&)>;

/// The tensors of one run of a graph. One that is copied between the host and a device is kept on both sides, so it
/// crosses only once.
class RunTensors {
 public:
  RunTensors(std::vector<Tensor> first, size_t slots) : tensors_(std::move(first)) { tensors_.resize(slots); }

  /// The tensor where it was made.
  const Tensor& operator[](size_t slot) const { return tensors_[slot]; }
  std::span<Tensor> span(size_t first, size_t count) { return std::span(tensors_).subspan(first, count); }
  /// The tensor on the side that is asked for, or else on the other.
  const Tensor& nearest(size_t slot, bool on_device) const {
    return has_copy(slot) && (copies_[slot].device() != nullptr) == on_device ? copies_[slot] : tensors_[slot];
  }

  /// Has them all on the host. The copies overlap, unless they are traced.
  void fetch(std::span<const size_t> slots, Trace* trace);
  void upload(size_t slot, const Uploader& uploader, Trace* trace);
  /// Takes a tensor of another run, on both sides.
  void share(size_t slot, const RunTensors& other, size_t others_slot);
  void clear(size_t slot);

 private:
  bool has_copy(size_t slot) const { return !copies_.empty() && copies_[slot]; }
  void keep_copy(size_t slot, Tensor copy);

  std::vector<Tensor> tensors_;
  /// Empty until something is copied.
  std::vector<Tensor> copies_;
};

/// Containers are always the host's, so any items that a caller has on a device are fetched.
void bring_items_to_host(Tensor& container);

}  // namespace strop
