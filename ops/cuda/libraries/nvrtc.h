#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"

namespace lockstep::ops::cuda {

// A kernel's text, with all that it may include.
struct KernelSource {
  std::string text;
  // By the names that include them.
  std::vector<std::pair<std::string, std::string_view>> headers;
};

// The code for GPUs of this capability, such as 90. It is kept in `cuda` under CacheFolder(), and
// needs no driver.
absl::StatusOr<std::string> CompileToCubin(const KernelSource& source, int capability);

// "NVRTC 13.0".
std::string NvrtcVersion();

}  // namespace lockstep::ops::cuda
