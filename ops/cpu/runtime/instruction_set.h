#pragma once

#include <string_view>

#include "base/status.h"

// Which of the processor's instructions the kernels use. Only its speed depends on that.

namespace lockstep::ops::cpu {

// Uses nothing newer than `newest` from now on: sse2, avx2, avx512, avx512_bf16, or "" for no
// limit. A kernel that was compiled before must not run again.
absl::Status LimitInstructionSet(std::string_view newest);

// One of those four, or "neon".
std::string_view InstructionSet();

// x86 had none before AVX2, and its bits then differ from all others'.
bool HasFusedMultiplyAdd();
// vdpbf16ps.
bool HasBf16DotProduct();
bool HasAmx();
// Linux lets a process use AMX only once it has asked.
absl::Status EnableAmx();

}  // namespace lockstep::ops::cpu
