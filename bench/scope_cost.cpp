// Prints the nanoseconds of one empty scope, for each of several rounds.

#include <strop/scope.h>

int main() {
  constexpr int kRounds = 15;
  constexpr size_t kScopes = 1 << 20;
  for (int round = 0; round < kRounds; ++round) {
    strop::Recorder recorder(kScopes);
    const uint64_t start = strop_clock_ns();
    for (size_t i = 0; i < kScopes; ++i) {
      const strop::TimedScope scope(recorder, "empty");
      __asm__ __volatile__("" : : "r"(&recorder) : "memory");  // As a call into an SDK would, it hides the recorder.
    }
    const uint64_t end = strop_clock_ns();
    if (recorder.count != kScopes) return 1;
    printf("%.2f\n", static_cast<double>(end - start) / kScopes);
  }
}
