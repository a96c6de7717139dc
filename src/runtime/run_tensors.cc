#include "runtime/run_tensors.h"

#include <algorithm>

#include "base/device.h"

namespace strop {
namespace {

bool touches_device(const Tensor& tensor) {
  return is_container(tensor.dtype()) ? std::ranges::any_of(tensor.items(), touches_device)
                                      : tensor.device() != nullptr;
}

}  // namespace

void RunTensors::fetch(std::span<const size_t> slots, Trace* trace) {
  std::vector<size_t> missing;
  std::vector<Tensor> crossing;
  for (const size_t slot : slots) {
    if (tensors_[slot].device() == nullptr || has_copy(slot) || std::ranges::count(missing, slot) > 0) continue;
    missing.push_back(slot);
    Tensor& tensor = crossing.emplace_back(tensors_[slot]);
    if (trace == nullptr) continue;
    const int64_t start = now_ns();
    tensor = tensor.on_host();
    trace->push_back(copy_span(tensor, "to the host", start));
  }
  bring_to_host(crossing);
  for (size_t i = 0; i < missing.size(); ++i) keep_copy(missing[i], std::move(crossing[i]));
}

void RunTensors::upload(size_t slot, const Uploader& uploader, Trace* trace) {
  const Tensor& tensor = tensors_[slot];
  if (tensor.device() != nullptr || has_copy(slot) || !is_numeric(tensor.dtype()) || tensor.size() == 0) return;
  const int64_t start = trace != nullptr ? now_ns() : 0;
  keep_copy(slot, uploader(tensor));
  if (trace == nullptr) return;
  copies_[slot].device()->wait();
  trace->push_back(copy_span(tensor, "to the device", start));
}

void RunTensors::share(size_t slot, const RunTensors& other, size_t others_slot) {
  tensors_[slot] = other.tensors_[others_slot];
  if (other.has_copy(others_slot)) keep_copy(slot, other.copies_[others_slot]);
}

void RunTensors::clear(size_t slot) {
  tensors_[slot] = {};
  if (has_copy(slot)) copies_[slot] = {};
}

void RunTensors::keep_copy(size_t slot, Tensor copy) {
  copies_.resize(tensors_.size());
  copies_[slot] = std::move(copy);
}

void bring_items_to_host(Tensor& container) {
  if (!is_container(container.dtype()) || !touches_device(container)) return;
  std::vector<Tensor> items = container.items();
  bring_to_host(items);
  for (Tensor& item : items) bring_items_to_host(item);
  container = container.dtype() == DType::kMap ? Tensor::map(items[0], items[1])
                                               : Tensor::sequence(container.item_dtype(), std::move(items));
}

}  // namespace strop
