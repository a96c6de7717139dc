#pragma once

// Arrays on a GPU, in and out through DLPack. All of it needs the GIL.

#include <deque>
#include <memory>
#include <optional>

#include "arrays.h"

namespace strop::python {

/// Has NVIDIA's wheels looked for along `sys.path`.
void add_package_folders();

/// The GPU that an array says it is on.
std::optional<int> gpu_of(nanobind::handle value);
/// Takes `None`, CUDA's handle as an `int`, or a library's stream.
std::optional<uintptr_t> to_stream(nanobind::handle stream);
/// A `strop.DeviceArray`, which keeps `kept` alive.
nanobind::object to_device_array(Tensor tensor, nanobind::handle kept);

/// Callers' arrays that runs on their streams may not have read yet. Their libraries would reuse the memory at once.
class Loans {
 public:
  Loans() = default;
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  /// Waits for the reads.
  ~Loans();

  /// Keeps `lenders` until the work now on `stream` is done.
  void keep(Lenders lenders, int ordinal, uintptr_t stream) noexcept;
  void return_finished();

 private:
  struct Loan {
    int ordinal;
    std::shared_ptr<void> read;
    Lenders lenders;
  };

  std::deque<Loan> loans_;
};

/// The inputs of one run that are on the session's GPU. Destroy it after the tensors that it gave.
class DeviceInputs {
 public:
  DeviceInputs(int ordinal, std::optional<uintptr_t> stream, Loans& loans);
  DeviceInputs(const DeviceInputs&) = delete;
  DeviceInputs& operator=(const DeviceInputs&) = delete;
  ~DeviceInputs();

  /// Absent for a value that is not on a GPU.
  Tensor take(nanobind::handle value);
  bool has_any() const { return has_any_; }

 private:
  int ordinal_;
  std::optional<uintptr_t> stream_;
  Loans& loans_;
  Lenders lenders_;
  bool has_any_ = false;
};

void bind_device_arrays(nanobind::module_& module);

}  // namespace strop::python
