// Strop's C++ interface, in C++17. docs/api.md describes it.
//
// It is all inline, over strop.h, so it works with any compiler and standard library.

#pragma once

#include <cstdint>
#include <exception>
#include <future>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "strop.h"

namespace strop {
// The library has classes of the same names inside it.
inline namespace api_v1 {

/// What every call throws when it fails.
class Error : public std::runtime_error {
 public:
  Error(int32_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  /// Such as `STROP_BAD_INPUT`.
  int32_t code() const { return code_; }

 private:
  int32_t code_;
};

namespace detail {

template <typename T, void (*Free)(T*)>
struct Deleter {
  void operator()(T* pointer) const { Free(pointer); }
};

template <typename T, void (*Free)(T*)>
using Handle = std::unique_ptr<T, Deleter<T, Free>>;

inline void check(strop_status* status) {
  const Handle<strop_status, strop_status_free> owner(status);
  if (status != nullptr) throw Error(strop_status_code(status), strop_status_message(status));
}

inline const char* or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

inline std::vector<const char*> list_of(const std::vector<std::string>& texts) {
  std::vector<const char*> list(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) list[i] = texts[i].c_str();
  return list;
}

template <typename T>
constexpr int32_t dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "ONNX has no such element type");
  if (std::is_same_v<T, bool>) return STROP_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? STROP_FLOAT32 : STROP_FLOAT64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? STROP_INT8 : STROP_UINT8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? STROP_INT16 : STROP_UINT16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? STROP_INT32 : STROP_UINT32;
  return std::is_signed_v<T> ? STROP_INT64 : STROP_UINT64;
}

}  // namespace detail

using Shape = std::vector<int64_t>;

inline std::string_view version() { return strop_version(); }
inline void set_log_level(const std::string& level) { detail::check(strop_set_log_level(level.c_str())); }
inline void load_plugin(const std::string& path) { detail::check(strop_load_plugin(path.c_str())); }

/// Elements that something else owns.
template <typename T>
class Span {
 public:
  Span(const T* data, size_t size) : data_(data), size_(size) {}
  const T* data() const { return data_; }
  size_t size() const { return size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](size_t index) const { return data_[index]; }

 private:
  const T* data_;
  size_t size_;
};

/// A view of one output. It is valid as long as its `Outputs`.
class Array {
 public:
  explicit Array(const strop_array& array, int32_t device = STROP_HOST) : array_(&array), device_(device) {}

  std::string_view name() const { return array_->name; }
  int32_t dtype() const { return array_->dtype; }
  Shape shape() const { return Shape(array_->shape, array_->shape + array_->rank); }
  /// The ordinal of the GPU that the elements are on, or `STROP_HOST`.
  int32_t device() const { return device_; }
  /// For the types that C++ lacks, such as float16.
  const strop_array& raw() const { return *array_; }

  /// This and the next three throw on another element type. Only this one takes an array that is on a GPU.
  template <typename T>
  const T* data() const {
    return as<T>(detail::dtype_of<T>()).data();
  }
  template <typename T>
  Span<T> values() const {
    if (device_ != STROP_HOST) throw Error(STROP_BAD_INPUT, "output '" + std::string(name()) + "' is on a GPU");
    return as<T>(detail::dtype_of<T>());
  }
  std::vector<std::string_view> strings() const {
    std::vector<std::string_view> texts;
    for (const strop_string& text : as<strop_string>(STROP_STRING)) texts.emplace_back(text.data, text.size);
    return texts;
  }
  /// A sequence's items, or a map's keys and values.
  std::vector<Array> items() const {
    const Span<strop_array> items = as<strop_array>(dtype() == STROP_MAP ? STROP_MAP : STROP_SEQUENCE);
    return std::vector<Array>(items.begin(), items.end());
  }

 private:
  template <typename T>
  Span<T> as(int32_t wanted) const {
    if (dtype() == wanted) return {static_cast<const T*>(array_->data), array_->byte_size / sizeof(T)};
    throw Error(STROP_BAD_INPUT, "output '" + std::string(name()) + "' is " + strop_dtype_name(dtype()) + ", not " +
                                     strop_dtype_name(wanted));
  }

  const strop_array* array_;
  int32_t device_;
};

/// One input of a run. It views the caller's elements, which must outlive the run. An empty name takes the model's
/// input at the same position.
class Input {
 public:
  /// From a `std::vector`, a `std::array`, a `std::span` or the like, of numbers.
  template <typename Numbers, typename T = std::decay_t<decltype(*std::data(std::declval<const Numbers&>()))>,
            typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  Input(std::string name, const Numbers& values, Shape shape)
      : Input(std::move(name), detail::dtype_of<T>(), std::data(values), std::size(values) * sizeof(T),
              std::move(shape)) {}
  Input(std::string name, const std::vector<std::string>& values, Shape shape)
      : Input(std::move(name), STROP_STRING, nullptr, values.size() * sizeof(strop_string), std::move(shape)) {
    for (const std::string& text : values) strings_.push_back({text.data(), text.size()});
  }
  /// From memory of any element type, laid out as `strop_array` says.
  Input(std::string name, int32_t dtype, const void* data, size_t byte_size, Shape shape)
      : name_(std::move(name)), dtype_(dtype), data_(data), byte_size_(byte_size), shape_(std::move(shape)) {}
  /// From an output of another run.
  Input(std::string name, const Array& output)
      : Input(std::move(name), output.dtype(), output.raw().data, output.raw().byte_size, output.shape()) {
    device_ = output.device();
  }
  /// A temporary vector would be gone before the run.
  template <typename T>
  Input(std::string name, std::vector<T>&& values, Shape shape) = delete;

  /// From as many numbers on a GPU as `shape` holds.
  template <typename T>
  static Input on_device(std::string name, const T* data, Shape shape, int32_t ordinal = 0) {
    return on_device(std::move(name), detail::dtype_of<T>(), data, std::move(shape), ordinal);
  }
  static Input on_device(std::string name, int32_t dtype, const void* data, Shape shape, int32_t ordinal = 0) {
    size_t bytes = strop_dtype_size(dtype);
    for (const int64_t size : shape) bytes *= static_cast<size_t>(size);
    Input input(std::move(name), dtype, data, bytes, std::move(shape));
    input.device_ = ordinal;
    return input;
  }

  int32_t device() const { return device_; }
  strop_array raw() const {
    const void* data = strings_.empty() ? data_ : strings_.data();
    return {detail::or_null(name_), dtype_, static_cast<int32_t>(shape_.size()), shape_.data(), data, byte_size_};
  }

 private:
  std::string name_;
  int32_t dtype_;
  const void* data_;
  size_t byte_size_;
  Shape shape_;
  std::vector<strop_string> strings_;
  int32_t device_ = STROP_HOST;
};

/// The results of one run. They share memory with nothing, and may outlive the session.
class Outputs {
 public:
  explicit Outputs(strop_outputs* outputs) : outputs_(outputs) {}

  size_t size() const { return strop_outputs_count(outputs_.get()); }
  Array operator[](size_t index) const& {
    if (const strop_array* array = strop_outputs_at(outputs_.get(), index))
      return Array(*array, strop_outputs_device(outputs_.get(), index));
    throw Error(STROP_BAD_INPUT, "the model has no output " + std::to_string(index));
  }
  Array operator[](const std::string& name) const& {
    for (size_t index = 0; index < size(); ++index) {
      if (name == strop_outputs_at(outputs_.get(), index)->name) return (*this)[index];
    }
    throw Error(STROP_BAD_INPUT, "the model has no output '" + name + "'");
  }
  /// The view of a temporary would dangle.
  Array operator[](size_t index) const&& = delete;
  Array operator[](const std::string& name) const&& = delete;

 private:
  detail::Handle<strop_outputs, strop_outputs_free> outputs_;
};

struct Dimension {
  /// `STROP_UNKNOWN` if it is free.
  int64_t size;
  /// Such as `batch`, or empty.
  std::string name;
};

/// An input or an output as the model declares it.
struct Port {
  std::string name;
  int32_t dtype;
  /// Absent if the rank is unknown.
  std::optional<std::vector<Dimension>> shape;
  bool required;
};

/// The shapes that one input may take. Kernels are tuned for `opt`.
struct ShapeRange {
  std::string input;
  Shape min;
  Shape opt;
  Shape max;
};

/// The fields of `strop_session_options`. Zero or empty takes the default.
struct SessionOptions {
  int threads = 0;
  std::string device;
  std::string precision;
  std::string recipe;
  std::string cache;
  int runners = 0;
  bool simplify = true;
  bool fallback = true;
  size_t max_device_memory = 0;
  std::vector<ShapeRange> shape_ranges;
};

/// The fields of `strop_run_options`.
struct RunOptions {
  /// A `cudaStream_t`.
  void* stream = nullptr;
  bool outputs_on_device = false;
};

using DeviceMemory = strop_device_memory;

/// A model that is ready to run. It owns its weights, and any number of threads may run it at once. Its destructor
/// waits for its asynchronous runs.
class Session {
 public:
  explicit Session(const std::string& path, const SessionOptions& options = {}) {
    const std::vector<strop_shape_range> ranges = to_c(options.shape_ranges);
    const strop_session_options plain = to_c(options, ranges);
    strop_session* session = nullptr;
    detail::check(strop_session_open(path.c_str(), &plain, &session));
    session_.reset(session);
  }

  /// From a model that has no external data. The bytes are not needed afterwards.
  static Session from_bytes(const void* bytes, size_t size, const SessionOptions& options = {}) {
    const std::vector<strop_shape_range> ranges = to_c(options.shape_ranges);
    const strop_session_options plain = to_c(options, ranges);
    Session made;
    strop_session* session = nullptr;
    detail::check(strop_session_open_bytes(bytes, size, &plain, &session));
    made.session_.reset(session);
    return made;
  }

  std::vector<Port> inputs() const { return ports(strop_session_input); }
  std::vector<Port> outputs() const { return ports(strop_session_output); }
  int threads() const { return strop_session_threads(session_.get()); }
  DeviceMemory device_memory() const {
    DeviceMemory memory{};
    detail::check(strop_session_device_memory(session_.get(), &memory));
    return memory;
  }

  Outputs run(std::initializer_list<Input> inputs, const RunOptions& options = {}) const {
    return run(Span<Input>(inputs.begin(), inputs.size()), options);
  }
  Outputs run(const std::vector<Input>& inputs, const RunOptions& options = {}) const {
    return run(Span<Input>(inputs.data(), inputs.size()), options);
  }

  /// The inputs' numbers must stay as they are until the future is ready, even if it is dropped.
  std::future<Outputs> run_async(const std::vector<Input>& inputs) const {
    if (!devices_of(Span<Input>(inputs.data(), inputs.size())).empty())
      throw Error(STROP_BAD_INPUT, "run_async takes no input that is on a GPU: give run a stream instead");
    using Promise = std::promise<Outputs>;
    const strop_callback done = [](void* context, strop_outputs* outputs, strop_status* status) {
      const std::unique_ptr<Promise> promise(static_cast<Promise*>(context));
      try {
        detail::check(status);
        promise->set_value(Outputs(outputs));
      } catch (...) {
        promise->set_exception(std::current_exception());
      }
    };
    auto promise = std::make_unique<Promise>();
    std::future<Outputs> future = promise->get_future();
    const std::vector<strop_array> arrays = to_c(Span<Input>(inputs.data(), inputs.size()));
    detail::check(strop_session_run_async(session_.get(), arrays.data(), arrays.size(), done, promise.get()));
    static_cast<void>(promise.release());  // It is now the callback's.
    return future;
  }

  /// Ends the asynchronous runs that are queued or under way with `STROP_CANCELLED`.
  void cancel() const { strop_session_cancel(session_.get()); }

 private:
  Session() = default;

  Outputs run(Span<Input> inputs, const RunOptions& options) const {
    const std::vector<strop_array> arrays = to_c(inputs);
    const std::vector<int32_t> devices = devices_of(inputs);
    const strop_run_options plain{sizeof plain, options.stream, devices.empty() ? nullptr : devices.data(),
                                  options.outputs_on_device, 0};
    strop_outputs* outputs = nullptr;
    detail::check(strop_session_run_with(session_.get(), arrays.data(), arrays.size(), &plain, &outputs));
    return Outputs(outputs);
  }

  /// Empty if all are on the host.
  static std::vector<int32_t> devices_of(Span<Input> inputs) {
    std::vector<int32_t> devices;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].device() == STROP_HOST) continue;
      devices.resize(inputs.size(), STROP_HOST);
      devices[i] = inputs[i].device();
    }
    return devices;
  }

  static std::vector<strop_shape_range> to_c(const std::vector<ShapeRange>& ranges) {
    std::vector<strop_shape_range> plain;
    for (const auto& [input, min, opt, max] : ranges) {
      if (min.size() != opt.size() || max.size() != opt.size())
        throw Error(STROP_BAD_INPUT, "the range of input '" + input + "' has shapes of different ranks");
      plain.push_back({input.c_str(), static_cast<int32_t>(opt.size()), min.data(), opt.data(), max.data()});
    }
    return plain;
  }

  static strop_session_options to_c(const SessionOptions& options, const std::vector<strop_shape_range>& ranges) {
    strop_session_options plain{};
    plain.struct_size = sizeof plain;
    plain.device = detail::or_null(options.device);
    plain.precision = detail::or_null(options.precision);
    plain.recipe = detail::or_null(options.recipe);
    plain.cache = detail::or_null(options.cache);
    plain.threads = options.threads;
    plain.runners = options.runners;
    plain.no_simplify = !options.simplify;
    plain.no_fallback = !options.fallback;
    plain.max_device_memory = options.max_device_memory;
    plain.shape_ranges = ranges.data();
    plain.shape_range_count = ranges.size();
    return plain;
  }

  static std::vector<strop_array> to_c(Span<Input> inputs) {
    std::vector<strop_array> arrays(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) arrays[i] = inputs[i].raw();
    return arrays;
  }

  std::vector<Port> ports(const strop_port* (*port_at)(const strop_session*, size_t)) const {
    std::vector<Port> ports;
    while (const strop_port* port = port_at(session_.get(), ports.size())) {
      ports.push_back({port->name, port->dtype, std::nullopt, port->required != 0});
      if (port->rank == STROP_UNKNOWN) continue;
      std::vector<Dimension>& shape = ports.back().shape.emplace();
      for (int32_t axis = 0; axis < port->rank; ++axis) shape.push_back({port->shape[axis], port->dim_names[axis]});
    }
    return ports;
  }

  detail::Handle<strop_session, strop_session_free> session_;
};

/// The fields of `strop_optimize_options`. Zero or empty takes the default.
struct OptimizeOptions {
  std::string level;
  std::string target;
  std::vector<std::string> shapes;
  std::vector<std::string> dims;
  std::vector<std::string> skip;
  double tolerance = 0;
  int opset = 0;
  int threads = 0;
  bool verify = true;
  bool external_data = false;
};

/// Does what `strop optimize INPUT OUTPUT` does, and returns the JSON of `--json`. It throws unless the check passes;
/// `strop_optimize` says when the model has been written all the same.
inline std::string optimize(const std::string& input, const std::string& output, const OptimizeOptions& options = {}) {
  const std::vector<const char*> shapes = detail::list_of(options.shapes);
  const std::vector<const char*> dims = detail::list_of(options.dims);
  const std::vector<const char*> skip = detail::list_of(options.skip);
  strop_optimize_options plain{};
  plain.struct_size = sizeof plain;
  plain.level = detail::or_null(options.level);
  plain.target = detail::or_null(options.target);
  plain.shapes = shapes.data();
  plain.dims = dims.data();
  plain.skip = skip.data();
  plain.tolerance = options.tolerance;
  plain.opset = options.opset;
  plain.threads = options.threads;
  plain.no_verify = !options.verify;
  plain.external_data = options.external_data;

  char* report = nullptr;
  strop_status* status = strop_optimize(input.c_str(), output.c_str(), &plain, &report);
  const detail::Handle<char, strop_report_free> owner(report);
  detail::check(status);
  return report;
}

}  // namespace api_v1
}  // namespace strop
