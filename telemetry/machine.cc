#include "telemetry/machine.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <iterator>
#include <sstream>

#include <absl/strings/str_cat.h>

#include "base/text.h"

namespace lockstep::telemetry {
namespace {

double SecondsOfTicks(double ticks) { return ticks / static_cast<double>(sysconf(_SC_CLK_TCK)); }

// The driver's management library, opened on demand. Its calls return 0 for success.
class Nvml {
 public:
  using Device = void*;

  Nvml() : library_(dlopen("libnvidia-ml.so.1", RTLD_NOW)), ready_(Call("nvmlInit_v2")) {}

  bool ready() const { return ready_; }

  template <class... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    void* function = library_ != nullptr ? dlsym(library_, name) : nullptr;
    return function != nullptr &&
           reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  void* library_;
  bool ready_;
};

const Nvml& TheNvml() {
  static const Nvml nvml;
  return nvml;
}

GpuUse UseOf(const Nvml& nvml, Nvml::Device gpu) {
  GpuUse use;
  // Percentages for the processors and for the memory's bus.
  if (std::array<unsigned, 2> busy{}; nvml.Call("nvmlDeviceGetUtilizationRates", gpu, &busy))
    use.utilization = busy[0] / 100.;
  // Total, free and used.
  if (std::array<int64_t, 3> bytes{}; nvml.Call("nvmlDeviceGetMemoryInfo", gpu, &bytes)) {
    use.total_bytes = bytes[0];
    use.used_bytes = bytes[2];
  }
  return use;
}

std::string TextOf(const Nvml& nvml, const char* function, Nvml::Device gpu) {
  std::array<char, 97> text{};
  nvml.Call(function, gpu, text.data(), unsigned{text.size() - 1});
  return Printable(text.data());
}

void SampleGpu(const Nvml& nvml, Nvml::Device gpu, const std::map<std::string, int>& cuda_indices,
               Samples& samples) {
  const std::string uuid = TextOf(nvml, "nvmlDeviceGetUUID", gpu);
  Labels labels = {{"model", TextOf(nvml, "nvmlDeviceGetName", gpu)}, {"uuid", uuid}};
  if (cuda_indices.contains(uuid)) labels["gpu"] = absl::StrCat(cuda_indices.at(uuid));
  const auto [utilization, used, total] = UseOf(nvml, gpu);
  if (utilization) {
    samples.Add("gpu_utilization_ratio", "The share of the time that a kernel ran.", *utilization,
                labels);
  }
  if (used && total) {
    samples.Add("gpu_memory_bytes", "The GPU's memory.", static_cast<double>(*total), labels);
    samples.Add("gpu_memory_used_bytes", "GPU memory in use by all processes.",
                static_cast<double>(*used), labels);
  }
  if (unsigned milliwatts = 0; nvml.Call("nvmlDeviceGetPowerUsage", gpu, &milliwatts)) {
    samples.Add("gpu_power_watts", "The GPU's power draw.", milliwatts / 1e3, labels);
  }
}

}  // namespace

void SampleHost(Samples& samples) {
  std::ifstream times("/proc/stat");
  std::string word;
  times >> word;
  for (const char* mode : {"user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"}) {
    if (double ticks = 0; times >> ticks) {
      samples.Add("host_cpu_seconds_total", "CPU time of all the machine's cores, by mode.",
                  SecondsOfTicks(ticks), {{"mode", mode}});
    }
  }
  for (std::ifstream memory("/proc/meminfo"); memory >> word;) {
    double kibibytes = 0;
    if (word == "MemTotal:" && memory >> kibibytes) {
      samples.Add("host_memory_bytes", "The machine's memory.", 1024 * kibibytes);
    } else if (word == "MemAvailable:" && memory >> kibibytes) {
      samples.Add("host_memory_available_bytes", "Memory that is available without swapping.",
                  1024 * kibibytes);
    }
  }
}

std::optional<ProcessUse> UseOfProcess(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/stat")), line);
  // From the fourth field of proc_pid_stat(5) on.
  std::istringstream rest(line.substr(std::min(line.size(), line.rfind(')') + 4)));
  const std::vector<double> fields(std::istream_iterator<double>(rest), {});
  if (fields.size() < 21) return std::nullopt;
  return ProcessUse{SecondsOfTicks(fields[10] + fields[11]),
                    static_cast<int64_t>(fields[20]) * sysconf(_SC_PAGESIZE)};
}

void SampleProcess(pid_t pid, const std::string& prefix, const Labels& labels, Samples& samples) {
  const std::optional<ProcessUse> use = UseOfProcess(pid);
  if (!use) return;
  samples.Add(prefix + "_cpu_seconds_total", "The process's CPU time, in user and system mode.",
              use->cpu_seconds, labels);
  samples.Add(prefix + "_resident_memory_bytes", "The process's resident memory.",
              static_cast<double>(use->resident_bytes), labels);
}

GpuUse UseOfGpu(const std::string& uuid) {
  const Nvml& nvml = TheNvml();
  Nvml::Device gpu = nullptr;
  const bool found = nvml.ready() && nvml.Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &gpu);
  return found ? UseOf(nvml, gpu) : GpuUse();
}

void SampleGpus(const std::map<std::string, int>& cuda_indices, Samples& samples) {
  const Nvml& nvml = TheNvml();
  unsigned count = 0;
  if (!nvml.ready() || !nvml.Call("nvmlDeviceGetCount_v2", &count)) return;
  for (unsigned index = 0; index < count; ++index) {
    if (Nvml::Device gpu = nullptr; nvml.Call("nvmlDeviceGetHandleByIndex_v2", index, &gpu)) {
      SampleGpu(nvml, gpu, cuda_indices, samples);
    }
  }
}

}  // namespace lockstep::telemetry
