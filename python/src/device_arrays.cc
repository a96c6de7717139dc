#include "device_arrays.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/driver/libraries.h"
#include "backends/cuda/run/tensors.h"
#include "base/device.h"
#include "binding.h"

namespace strop::python {
namespace {

using namespace nb::literals;
/// DLPack's kind of device, and an ordinal.
using Place = std::pair<int, int>;

struct DeviceArray {
  int ordinal() const { return tensor.device()->ordinal(); }
  Place place() const { return {nb::device::cuda::value, ordinal()}; }

  nb::object numpy() const {
    Tensor copy;
    run_interruptibly([&] { copy = tensor.on_host(); });
    return to_python(std::move(copy));
  }

  /// The stream that the tensor is freed on, or the array that it views. It goes after the tensor.
  nb::object kept;
  Tensor tensor;
};

bool is_gpu(int kind) { return kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value; }

/// The stride of an axis of size 1 means nothing, and libraries differ in it.
bool is_dense(const Shape& shape, const Ints& strides) {
  const Ints dense = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return element_count(shape) == 0;
  }
  return true;
}

/// The producer makes `stream` wait for its own work.
nb::object capsule_from(nb::handle producer, uintptr_t stream) {
  const nb::object give = producer.attr("__dlpack__");
  try {
    return give("stream"_a = stream,
                "max_version"_a = nb::make_tuple(nb::dlpack::major_version, nb::dlpack::minor_version));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return give("stream"_a = stream);  // It is older than DLPack 1.0.
}

/// Another major version may lay out all but its version differently.
bool is_too_new(nb::handle capsule) {
  constexpr const char* kName = "dltensor_versioned";
  return PyCapsule_IsValid(capsule.ptr(), kName) != 0 &&
         *static_cast<const uint32_t*>(PyCapsule_GetPointer(capsule.ptr(), kName)) > nb::dlpack::major_version;
}

Tensor view_of(nb::handle producer, int ordinal, std::optional<uintptr_t> stream, nb::object& lender) {
  using View = nb::ndarray<nb::ro>;
  View view;
  // To DLPack, 0 is not a stream. A thread's own follows the default one, and PyTorch accepts only the latter.
  const uintptr_t named = stream.value_or(0) > cuda::kThreadStream ? *stream : cuda::kDefaultStream;
  const nb::object capsule = capsule_from(producer, named);
  if (is_too_new(capsule) || !nb::try_cast(capsule, view, false))
    fail("this {} gave no capsule of DLPack 1 or older", Py_TYPE(producer.ptr())->tp_name);
  if (!is_gpu(view.device_type()) || view.device_id() != ordinal)
    fail("this {} says that it is on cuda:{}, but its capsule does not", Py_TYPE(producer.ptr())->tp_name, ordinal);
  const Shape shape(view.shape_ptr(), view.shape_ptr() + view.ndim());
  const Ints strides(view.stride_ptr(), view.stride_ptr() + view.ndim());
  if (!is_dense(shape, strides)) {
    fail(
        "an array on a GPU must be dense and row-major, but shape {} has strides {}: use PyTorch's contiguous() or "
        "CuPy's ascontiguousarray()",
        to_string(shape), to_string(strides));
  }
  lender = nb::capsule(new View(view), [](void* held) noexcept { delete static_cast<View*>(held); });
  return cuda::borrow_tensor(from_dlpack_dtype(view.dtype()), shape, view.data(), ordinal, stream);
}

nb::object to_capsule(nb::pointer_and_handle<DeviceArray> self, std::optional<int64_t> stream, nb::handle max_version,
                      std::optional<Place> wanted, std::optional<bool> copy) {
  constexpr int64_t kNoOrdering = -1;
  const DeviceArray& array = *self.p;
  if (wanted == Place(nb::device::cpu::value, 0) && copy != false) {
    const nb::object give = array.numpy().attr("__dlpack__");
    return max_version.is_none() ? give() : give("max_version"_a = max_version);
  }
  if (wanted && wanted != array.place())
    throw nb::buffer_error(
        fmt::format("the array is on cuda:{}, and can be copied only to the host", array.ordinal()).c_str());
  if (stream && (*stream == 0 || *stream < kNoOrdering))
    throw nb::value_error("DLPack's stream must be -1, 1 for the default stream, 2 for the thread's, or a handle");
  const nb::dlpack::dtype type = to_dlpack_dtype(array.tensor.dtype());

  const nb::object owner = copy == true ? to_device_array(array.tensor.clone(), nb::none()) : nb::borrow(self.h);
  const Tensor& tensor = nb::cast<const DeviceArray&>(owner).tensor;
  if (stream != kNoOrdering) tensor.device()->share_with(stream.value_or(cuda::kDefaultStream));
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  nb::ndarray<nb::array_api> view(const_cast<std::byte*>(tensor.bytes()), shape.size(), shape.data(), owner, nullptr,
                                  type, nb::device::cuda::value, array.ordinal());
  return nb::cast(view, nb::rv_policy::reference).attr("__dlpack__")("max_version"_a = max_version);
}

/// With no stream, it has finished when it returns.
void overwrite(const DeviceArray& target, nb::handle source, std::optional<uintptr_t> stream) {
  Lenders lenders;
  const Tensor tensor =
      nb::isinstance<DeviceArray>(source) ? nb::cast<const DeviceArray&>(source).tensor : from_array(source, lenders);
  if (tensor.dtype() != target.tensor.dtype() || tensor.size() != target.tensor.size())
    fail("{} cannot replace the elements of {}", describe(tensor), describe(target.tensor));
  run_interruptibly([&] {
    const StreamScope scope(stream);
    cuda::overwrite(target.tensor, tensor);
    if (!stream) target.tensor.device()->wait();
  });
}

nb::object copy_to_gpu(nb::handle array, int ordinal) {
  Lenders lenders;
  const Tensor source = from_array(array, lenders);
  if (!source || source.dtype() == DType::kString || is_container(source.dtype()))
    fail("{} cannot be on a GPU", describe(source));
  Tensor copy;
  run_interruptibly([&] {
    copy = cuda::copy_to_device(cuda::common_pool(ordinal), source);
    copy.device()->wait();
  });
  return to_device_array(std::move(copy), nb::none());
}

/// For one stream, or for all.
void wait_for_gpu(int ordinal, std::optional<uintptr_t> stream) {
  const nb::gil_scoped_release released;
  const cuda::Gpu& gpu = cuda::Gpu::open(ordinal);
  if (!stream) return gpu.wait();
  const cuda::Gpu::Scope scope(gpu);
  cuda::wait_for_stream(cuda::borrowed_stream(*stream));
}

/// An event that cannot be asked is past: after a fork or a fault of the GPU, nothing more is read.
bool is_past(int ordinal, const cuda::Handle& event, bool waits) {
  try {
    const cuda::Gpu::Scope scope(cuda::Gpu::open(ordinal));
    if (waits) cuda::wait_for_event(event);
    return cuda::has_happened(event);
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

void add_package_folders() {
  for (const nb::handle folder : nb::list(nb::module_::import_("sys").attr("path"))) {
    // The working folder is no place to load libraries from.
    if (PyUnicode_Check(folder.ptr()) && from_str(folder).starts_with('/')) cuda::add_package_folder(from_str(folder));
  }
}

std::optional<int> gpu_of(nb::handle value) {
  const nb::object ask = nb::getattr(value, "__dlpack_device__", nb::none());
  Place place;
  if (ask.is_none() || !nb::try_cast(ask(), place) || !is_gpu(place.first)) return std::nullopt;
  return place.second;
}

std::optional<uintptr_t> to_stream(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  nb::object number = nb::borrow(stream);
  if (nb::hasattr(stream, "__cuda_stream__")) {
    // A version and the handle. The protocol's first users made it a property.
    const nb::object given = stream.attr("__cuda_stream__");
    number = (PyCallable_Check(given.ptr()) != 0 ? given() : given)[1];
  } else if (!PyLong_Check(stream.ptr())) {
    number = nb::getattr(stream, "cuda_stream", nb::getattr(stream, "ptr", stream));
  }
  uintptr_t handle = 0;
  if (PyBool_Check(number.ptr()) || !nb::try_cast(number, handle)) {
    fail("a stream is CUDA's handle as an int, or has cuda_stream, ptr or __cuda_stream__, which {} does not",
         from_str(nb::repr(stream)));
  }
  return handle;
}

nb::object to_device_array(Tensor tensor, nb::handle kept) {
  return nb::cast(DeviceArray{nb::borrow(kept), std::move(tensor)});
}

Loans::~Loans() {
  for (const Loan& loan : loans_) is_past(loan.ordinal, loan.read, true);
}

void Loans::keep(Lenders lenders, int ordinal, uintptr_t stream) noexcept {
  try {
    const cuda::Gpu& gpu = cuda::Gpu::open(ordinal);
    const cuda::Gpu::Scope scope(gpu);
    const cuda::Handle read = gpu.new_event();
    cuda::record(read, cuda::callers_stream(stream));
    loans_.push_back({ordinal, read, std::move(lenders)});
  } catch (const Error&) {  // The run could not use the stream either.
  }
}

void Loans::return_finished() {
  while (!loans_.empty() && is_past(loans_.front().ordinal, loans_.front().read, false)) {
    // It goes after it has left the queue, since a lender's end may run any code, and other threads.
    const Loan loan = std::move(loans_.front());
    loans_.pop_front();
  }
}

DeviceInputs::DeviceInputs(int ordinal, std::optional<uintptr_t> stream, Loans& loans)
    : ordinal_(ordinal), stream_(stream), loans_(loans) {}

DeviceInputs::~DeviceInputs() {
  if (stream_ && !lenders_.empty()) loans_.keep(std::move(lenders_), ordinal_, *stream_);
  loans_.return_finished();
}

Tensor DeviceInputs::take(nb::handle value) {
  if (nb::isinstance<DeviceArray>(value)) {
    has_any_ = true;
    // It keeps its stream alive, and the tensor may be the last to go.
    lenders_.push_back(nb::borrow(value));
    return nb::cast<const DeviceArray&>(value).tensor;
  }
  const std::optional<int> ordinal = gpu_of(value);
  if (!ordinal) return {};
  cuda::check_reachable(*ordinal, ordinal_);
  has_any_ = true;
  return view_of(value, ordinal_, stream_, lenders_.emplace_back());
}

void bind_device_arrays(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray", "A dense array on a GPU, which other libraries take through DLPack.")
      .def_prop_ro("shape", [](const DeviceArray& self) { return nb::tuple(nb::cast(self.tensor.shape())); })
      .def_prop_ro("dtype", [](const DeviceArray& self) { return to_numpy_dtype(self.tensor.dtype()); })
      .def_prop_ro("device", [](const DeviceArray& self) { return to_str(fmt::format("cuda:{}", self.ordinal())); })
      .def("numpy", &DeviceArray::numpy, "Waits for the elements, and copies them to the host.")
      .def("__dlpack__", to_capsule, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", &DeviceArray::place)
      .def("__array__",
           [](const DeviceArray&, const nb::args&, const nb::kwargs&) {
             throw nb::type_error("the array is on a GPU: its numpy() copies it to the host");
           })
      .def("__repr__",
           [](const DeviceArray& self) {
             return to_str(fmt::format("<DeviceArray {} on cuda:{}>", describe(self.tensor), self.ordinal()));
           })
      .def("_address",
           [](const DeviceArray& self) {
             self.tensor.device()->share_with(cuda::kDefaultStream);
             return reinterpret_cast<uintptr_t>(self.tensor.bytes());
           })
      .def("_overwrite", overwrite, "source"_a, "stream"_a.none());

  module.def("check_cuda", [](int ordinal) {
    add_package_folders();
    const nb::gil_scoped_release released;
    const int capability = cuda::Gpu::open(ordinal).chip.capability;
    const cuda::Compiler compiler(capability, cuda::driver().version);
    return capability;
  });
  module.def("wait_for_gpu", wait_for_gpu, "ordinal"_a, "stream"_a.none());
  module.def("copy_to_gpu", copy_to_gpu);
  module.def("view_on_gpu", [](nb::handle producer) {
    const std::optional<int> ordinal = gpu_of(producer);
    nb::object lender;
    Tensor tensor = ordinal ? view_of(producer, *ordinal, std::nullopt, lender) : Tensor();
    return tensor ? to_device_array(std::move(tensor), lender) : nb::none();
  });
  module.def("device_array_at", [](uintptr_t address, int element_type, const Shape& shape, int ordinal) {
    const void* data = reinterpret_cast<const void*>(address);
    // With a stream, since nothing is gained by waiting as the view goes: the memory stays the caller's.
    return to_device_array(
        cuda::borrow_tensor(dtype_from_onnx(element_type), shape, data, ordinal, cuda::kDefaultStream), nb::none());
  });
}

}  // namespace strop::python
