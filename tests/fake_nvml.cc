// Stands in for the driver's libnvidia-ml.so.1, with one GPU.

#include <cstdint>
#include <cstdio>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 1;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  static int only_gpu = 0;
  *device = &only_gpu;
  return index == 0 ? 0 : 2;
}

int nvmlDeviceGetName(void* /*device*/, char* name, unsigned room) {
  std::snprintf(name, room, "Stand-in");
  return 0;
}

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

int nvmlDeviceGetUtilizationRates(void* /*device*/, Utilization* rates) {
  *rates = {.gpu = 75, .memory = 10};
  return 0;
}

struct Memory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

int nvmlDeviceGetMemoryInfo(void* /*device*/, Memory* memory) {
  *memory = {.total = 8000, .free = 5000, .used = 3000};
  return 0;
}

int nvmlDeviceGetPowerUsage(void* /*device*/, unsigned* milliwatts) {
  *milliwatts = 250'000;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
