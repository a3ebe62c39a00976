#include "base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

namespace lockstep {
namespace {

using Words = std::vector<std::string>;

std::vector<Words> LinesOf(const Path& file, char separator, int most_splits) {
  std::vector<Words> lines;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);)
    lines.push_back(absl::StrSplit(line, absl::MaxSplits(separator, most_splits)));
  return lines;
}

// Whether a line of mountinfo is of the hierarchy with these controllers. Version 2 names none.
bool Mounts(const Words& mount, const std::string& controllers) {
  const auto dash = std::ranges::find(mount, "-");
  if (dash - mount.begin() < 5 || mount.end() - dash < 4) return false;
  if (controllers.empty()) return dash[1] == "cgroup2";
  return dash[1] == "cgroup" &&
         ("," + dash[3] + ",").find("," + controllers + ",") != std::string::npos;
}

template <class T>
void Tighten(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

// "max" and -1 stand for no limit.
void ReadGroup(const Path& folder, CgroupLimits& limits) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) Tighten(limits.cores, quota / period);
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (int64_t bytes = 0; std::ifstream(folder / name) >> bytes && bytes > 0)
      Tighten(limits.memory_bytes, bytes);
  }
}

}  // namespace

CgroupLimits CgroupLimits::Read(const Path& root) {
  CgroupLimits limits;
  const std::vector<Words> mounts = LinesOf(root / "proc/self/mountinfo", ' ', 64);
  for (const Words& group : LinesOf(root / "proc/self/cgroup", ':', 2)) {
    for (const Words& mount : mounts) {
      if (group.size() < 3 || !Mounts(mount, group[1])) continue;
      // A container sees only its own part of the hierarchy.
      const Path part = absl::StrReplaceAll(mount[3], {{"\\040", " "}, {"\\134", "\\"}});
      const Path below = Path(group[2]).lexically_relative(part);
      Path folder = root / Path(mount[4]).relative_path();
      ReadGroup(folder, limits);
      for (const Path& name : StaysInside(below) ? below : Path())
        ReadGroup(folder /= name, limits);
    }
  }
  return limits;
}

}  // namespace lockstep
