#pragma once

#include <cstdint>
#include <optional>

#include "base/file.h"

namespace lockstep {

// The tightest limits of this process's control groups and of all those above them, in version 1
// or 2. Containers, systemd and Slurm all set them in this way.
struct CgroupLimits {
  // `root` is where /proc and the groups' mounts are found.
  static CgroupLimits Read(const Path& root = "/");

  std::optional<double> cores;
  std::optional<int64_t> memory_bytes;
};

}  // namespace lockstep
