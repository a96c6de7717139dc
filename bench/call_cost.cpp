// Usage: call_cost MODEL. Prints the nanoseconds of one run through each interface, for each of several rounds. The
// model takes x, of 4 floats.

#include <strop/scope.h>

#include <array>
#include <strop/strop.hpp>

namespace {

template <typename Call>
void time_round(const char* name, int calls, const Call& call) {
  const uint64_t start = strop_clock_ns();
  for (int i = 0; i < calls; ++i) call();
  printf("%s\t%.1f\n", name, static_cast<double>(strop_clock_ns() - start) / calls);
}

}  // namespace

int main(int, char** argv) {
  constexpr int kRounds = 15, kCalls = 50'000, kAsyncCalls = 2'000;
  const std::array<float, 4> x = {1, -2, 3, -4};
  const int64_t shape = 4;

  strop_session_options plain{};
  plain.struct_size = sizeof plain;
  plain.threads = 1;
  strop_session* handle = nullptr;
  if (strop_session_open(argv[1], &plain, &handle) != nullptr) return 1;
  strop::SessionOptions options;
  options.threads = 1;
  const strop::Session session(argv[1], options);

  const auto run_in_c = [&](const char* name) {
    const strop_array input = {name, STROP_FLOAT32, 1, &shape, x.data(), sizeof x};
    strop_outputs* outputs = nullptr;
    if (strop_session_run(handle, &input, 1, &outputs) != nullptr) abort();
    strop_outputs_free(outputs);
  };
  for (int round = 0; round < kRounds; ++round) {
    time_round("C, by position", kCalls, [&] { run_in_c(nullptr); });
    time_round("C, by name", kCalls, [&] { run_in_c("x"); });
    time_round("C++", kCalls, [&] { session.run({{"x", x, {shape}}}); });
    time_round("C++, asynchronous and waited for", kAsyncCalls, [&] { session.run_async({{"x", x, {shape}}}).get(); });
  }
  strop_session_free(handle);
}
