#include "ops/cpu/backend.h"

#include <hwy/detect_targets.h>
#include <hwy/targets.h>

#include "ops/conformance/suite.h"

namespace lockstep::ops::cpu {
namespace {

// One subject for each instruction set that is compiled in.
std::vector<Subject> Subjects() {
  const int64_t runnable = hwy::SupportedTargets();
  std::vector<Subject> subjects;
  for (int64_t left = HWY_TARGETS; left != 0; left &= left - 1) {
    const int64_t target = left & -left;
    const auto create = [=](int threads) -> absl::StatusOr<std::unique_ptr<Backend>> {
      if ((target & runnable) == 0) {
        return absl::UnavailableError(absl::StrCat("this CPU has no ", hwy::TargetName(target)));
      }
      hwy::SetSupportedTargetsForTest(target);
      return NewBackend(threads);
    };
    subjects.push_back({hwy::TargetName(target), create});
  }
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(Subjects()), SubjectName);

}  // namespace
}  // namespace lockstep::ops::cpu
