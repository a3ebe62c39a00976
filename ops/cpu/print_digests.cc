// Prints the checksums of the CPU kernels' outputs, which must be those of digests.txt on every
// processor. It needs no library but Abseil and Highway, so that it can be built for an emulator.
//
//   print_digests [NEWEST]   NEWEST is as in LOCKSTEP_CPU.
//   print_digests amx        Checks AMX's results against the reference's instead.

#include <iostream>

#include "ops/conformance/conformance.h"
#include "ops/cpu/backend.h"
#include "ops/cpu/runtime/instruction_set.h"

namespace lockstep::ops::cpu {
namespace {

absl::Status Examine(std::string_view what) {
  if (what == "amx") {
    ASSIGN_OR_RETURN(const auto backend, NewAmxBackend(1));
    return KernelChecker(*backend, {DType::kBf16}).CheckAll();
  }
  RETURN_IF_ERROR(LimitInstructionSet(what));
  std::cerr << InstructionSet() << "\n";
  ASSIGN_OR_RETURN(const std::string digests, DigestsOf(*NewBackend(1)));
  std::cout << digests;
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep::ops::cpu

int main(int argc, char** argv) {
  const absl::Status status = lockstep::ops::cpu::Examine(argc > 1 ? argv[1] : "");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
