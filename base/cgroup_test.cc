#include "base/cgroup.h"

#include <map>

#include "base/testing.h"

namespace lockstep {
namespace {

CgroupLimits LimitsWith(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root = NewFolder();
  for (const auto& [name, text] : files) {
    Must(CreateFolders((root.path() / name).parent_path()));
    Must(WriteFileAtomically(root.path() / name, text));
  }
  return CgroupLimits::Read(root.path());
}

TEST(CgroupLimits, TakesTheTightestOfSystemdsNestedGroups) {
  const CgroupLimits limits = LimitsWith(
      {{"proc/self/cgroup", "0::/system.slice/lockstep.service\n"},
       {"proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n"},
       {"sys/fs/cgroup/system.slice/cpu.max", "max 100000\n"},
       {"sys/fs/cgroup/system.slice/memory.max", "1000\n"},
       {"sys/fs/cgroup/system.slice/lockstep.service/cpu.max", "150000 100000\n"},
       {"sys/fs/cgroup/system.slice/lockstep.service/memory.max", "2000\n"},
       {"sys/fs/cgroup/user.slice/memory.max", "1\n"}});
  EXPECT_EQ(limits.cores, 1.5);
  EXPECT_EQ(limits.memory_bytes, 1000);
}

TEST(CgroupLimits, ReadsVersion1AsSlurmAndDockerMountIt) {
  const CgroupLimits limits = LimitsWith(
      {{"proc/self/cgroup", "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/docker/ab\n0::/\n"},
       {"proc/self/mountinfo",
        "40 31 0:35 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
        "41 31 0:36 /docker/ab /sys/fs/cgroup/cpu rw master:2 - cgroup cgroup rw,cpu,cpuacct\n"},
       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
       {"sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes", "4096\n"},
       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n"},
       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.cores, 3);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST(CgroupLimits, AreNoneWhereNoneIsSet) {
  const CgroupLimits limits = LimitsWith(
      {{"proc/self/cgroup", "2:cpu:/\n0::/\n"},
       {"proc/self/mountinfo",
        "35 24 0:30 / /v2 rw - cgroup2 none rw\n36 24 0:31 / /v1 rw - cgroup none cpu\n"},
       {"v2/memory.max", "max\n"},
       {"v1/cpu.cfs_quota_us", "-1\n"},
       {"v1/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.cores, std::nullopt);
  EXPECT_EQ(limits.memory_bytes, std::nullopt);
}

}  // namespace
}  // namespace lockstep
