// Stands in for the driver's libnvidia-ml.so.1. It has the emulator's first two GPUs, and numbers
// them the other way round.

#include <array>
#include <cstdint>
#include <cstdio>
#include <string_view>

namespace {

struct FakeGpu {
  const char* uuid;
  unsigned busy_percent;
};

std::array<FakeGpu, 2> fake_gpus = {{{"GPU-01000000-0000-0000-0000-000000000000", 25},
                                     {"GPU-00000000-0000-0000-0000-000000000000", 75}}};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = fake_gpus.size();
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  if (index >= fake_gpus.size()) return 2;
  *device = &fake_gpus[index];
  return 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, void** device) {
  for (FakeGpu& gpu : fake_gpus) {
    if (std::string_view(gpu.uuid) != uuid) continue;
    *device = &gpu;
    return 0;
  }
  return 6;
}

int nvmlDeviceGetUUID(void* device, char* uuid, unsigned room) {
  std::snprintf(uuid, room, "%s", static_cast<FakeGpu*>(device)->uuid);
  return 0;
}

int nvmlDeviceGetName(void* /*device*/, char* name, unsigned room) {
  std::snprintf(name, room, "Stand-in");
  return 0;
}

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

int nvmlDeviceGetUtilizationRates(void* device, Utilization* rates) {
  *rates = {.gpu = static_cast<FakeGpu*>(device)->busy_percent, .memory = 10};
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
