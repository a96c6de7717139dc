// Usage: cpp_checks MODEL. Checks what strop.hpp, and strop.h under it, do on a GPU, on the model of test_binding.py.

#include <strop/strop.hpp>

#define CHECK(condition) \
  if (!(condition)) throw std::logic_error("failed: " #condition)

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxPushCurrent_v2(void* context);
int cuStreamCreate(void** stream, unsigned flags);
int cuStreamSynchronize(void* stream);
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream);
}
// NOLINTEND(readability-identifier-naming)

namespace {

template <typename Call>
bool fails_with(const char* words, const Call& call) {
  try {
    call();
  } catch (const strop::Error& error) {
    return std::string_view(error.what()).find(words) != std::string_view::npos;
  }
  return false;
}

template <typename T>
std::vector<T> read(const strop::Array& array, void* stream) {
  std::vector<T> values(array.shape()[0]);
  CHECK(array.device() == 0);
  CHECK(cuMemcpyDtoHAsync_v2(values.data(), array.data<T>(), array.raw().byte_size, stream) == 0);
  CHECK(cuStreamSynchronize(stream) == 0);
  return values;
}

}  // namespace

int main(int, char** arguments) {
  strop::SessionOptions options;
  options.device = "cuda";
  options.fallback = false;
  options.max_device_memory = 100'000;
  options.shape_ranges = {{"x", {3}, {3}, {3}}};
  const strop::Session session(arguments[1], options);
  CHECK(session.device_memory().arenas > 0 && session.device_memory().held <= session.device_memory().peak);

  void *context = nullptr, *stream = nullptr;
  CHECK(cuDevicePrimaryCtxRetain(&context, 0) == 0 && cuCtxPushCurrent_v2(context) == 0);
  CHECK(cuStreamCreate(&stream, 1) == 0);

  const std::vector<float> x = {1, 2, 3};
  const strop::Outputs first = session.run({{"x", x, {3}}}, {stream, true});
  const strop::Outputs second = session.run({{"x", first["y"]}}, {stream, true});
  CHECK(read<float>(second["y"], stream) == x);
  CHECK(read<int64_t>(second[1], stream) == strop::Shape{3});
  const float* negated = first["y"].data<float>();
  const strop::Outputs third = session.run({strop::Input::on_device("x", negated, {3})});
  CHECK(third["y"].device() == STROP_HOST && third["y"].values<float>()[2] == 3);

  const std::vector<float> large(100'000);
  CHECK(fails_with("limit", [&] { session.run({{"x", large, {100'000}}}); }));
  CHECK(fails_with("is on a GPU", [&] { first["y"].values<float>(); }));
  CHECK(fails_with("on cuda:1", [&] { session.run({strop::Input::on_device("x", negated, {3}, 1)}); }));
  CHECK(fails_with("cannot be on a GPU",
                   [&] { session.run({strop::Input::on_device("x", STROP_STRING, negated, {1})}); }));
  CHECK(fails_with("give run a stream", [&] { session.run_async({{"x", first["y"]}}); }));
  CHECK(fails_with("does not run on a GPU", [&] { strop::Session(arguments[1]).run({{"x", first["y"]}}); }));
  options.shape_ranges[0].max = {3, 3};
  CHECK(fails_with("different ranks", [&] { strop::Session(arguments[1], options); }));
}
