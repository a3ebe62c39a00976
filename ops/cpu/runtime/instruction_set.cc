#include "ops/cpu/runtime/instruction_set.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

#include <absl/strings/ascii.h>
#include <hwy/targets.h>

#include "base/text.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/runtime/instruction_set.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

int64_t Target() { return HWY_TARGET; }

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace lockstep::ops::cpu {
namespace {

enum Level : uint8_t { kSse2, kAvx2, kAvx512, kAvx512Bf16, kAny };
constexpr std::array<std::string_view, 5> kNames = {"sse2", "avx2", "avx512", "avx512_bf16", ""};

std::atomic<Level> limit = kAny;

HWY_EXPORT(Target);
[[maybe_unused]] int64_t TargetInUse() { return HWY_DYNAMIC_DISPATCH(Target)(); }

}  // namespace

absl::Status LimitInstructionSet(std::string_view newest) {
  const auto* name = std::ranges::find(kNames, absl::AsciiStrToLower(newest));
  if (name == kNames.end()) {
    return BadInput(Quoted(newest), " is not one of avx2, avx512 and avx512_bf16");
  }
  limit = static_cast<Level>(name - kNames.begin());
#if HWY_ARCH_X86
  hwy::DisableTargets((limit < kAvx2 ? HWY_AVX2 : 0) | (limit < kAvx512 ? HWY_AVX3 : 0));
#endif
  return absl::OkStatus();
}

bool HasFusedMultiplyAdd() { return InstructionSet() != kNames[kSse2]; }

#if HWY_ARCH_X86
std::string_view InstructionSet() {
  if (HasBf16DotProduct()) return kNames[kAvx512Bf16];
  const int64_t target = TargetInUse();
  return target == HWY_AVX3 ? kNames[kAvx512] : target == HWY_AVX2 ? kNames[kAvx2] : kNames[kSse2];
}

bool HasBf16DotProduct() {
  return limit >= kAvx512Bf16 && __builtin_cpu_supports("avx512bf16") && TargetInUse() == HWY_AVX3;
}

bool HasAmx() {
  return limit == kAny && __builtin_cpu_supports("amx-bf16") && TargetInUse() == HWY_AVX3;
}

absl::Status EnableAmx() {
  if (!HasAmx()) {
    return absl::UnavailableError(limit == kAny ? "this processor has no AMX"
                                                : "LOCKSTEP_CPU rules AMX out");
  }
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which are newer than the build's headers.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return absl::OkStatus();
  return absl::UnavailableError(
      absl::ErrnoToStatus(errno, "Linux does not grant AMX, which takes version 5.16").message());
}
#else
std::string_view InstructionSet() { return "neon"; }
bool HasBf16DotProduct() { return false; }
bool HasAmx() { return false; }
absl::Status EnableAmx() { return absl::UnavailableError("this processor has no AMX"); }
#endif

}  // namespace lockstep::ops::cpu
#endif
