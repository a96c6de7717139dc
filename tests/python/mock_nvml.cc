// A stand-in for NVML with two GPUs. The second is hot and has no memory clock. Memory in use grows after the first
// query.

#include <cstdio>

struct Memory {
  unsigned long long total, free, used;
};

static int gpus[2] = {0, 1};
constexpr int kInvalidArgument = 2;
constexpr int kNotSupported = 3;

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { return std::snprintf(text, size, "1.2.3") < 0; }
int nvmlDeviceGetName(int* gpu, char* text, unsigned size) { return std::snprintf(text, size, "Mock %d", *gpu) < 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int** gpu) {
  if (index >= 2) return kInvalidArgument;
  *gpu = &gpus[index];
  return 0;
}

int nvmlDeviceGetMemoryInfo(int*, Memory* memory) {
  static int queries = 0;
  const unsigned long long used = queries++ == 0 ? 1000 : 4000;
  *memory = {8000, 8000 - used, used};
  return 0;
}

int nvmlDeviceGetClockInfo(int* gpu, int clock, unsigned* mhz) {
  *mhz = clock == 1 ? 1500 : 2600;
  return *gpu == 1 && clock == 2 ? kNotSupported : 0;
}

int nvmlDeviceGetMaxClockInfo(int*, int, unsigned* mhz) {
  *mhz = 1900;
  return 0;
}

int nvmlDeviceGetTemperature(int* gpu, int, unsigned* celsius) {
  *celsius = *gpu == 0 ? 40 : 90;
  return 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(int* gpu, unsigned long long* reasons) {
  *reasons = *gpu == 0 ? 0x1 : 0x20;  // Idle, or too hot.
  return 0;
}
}
