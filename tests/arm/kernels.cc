// Checks our own CPU kernels against the reference, with no library but Abseil, so that it can be
// built for an emulator.

#include <iostream>

#include "ops/conformance/conformance.h"
#include "ops/cpu/backend.h"
#include "ops/cpu/conv/gemm.h"
#include "ops/cpu/conv/onednn.h"

// In oneDNN's place.
namespace lockstep::ops::cpu {

bool HasNativeProducts(DType /*dtype*/) { return false; }

Built OneDnnForward(const Geometry& g, DType /*dtype*/, bool /*bias*/, bool relu) {
  return GemmForward(g, relu);
}

Built OneDnnInputGrad(const Geometry& g, DType /*dtype*/) { return GemmInputGrad(g); }

std::string OneDnnName() { return "no oneDNN"; }

}  // namespace lockstep::ops::cpu

int main() {
  using lockstep::ops::DType;
  const auto backend = lockstep::ops::cpu::NewBackend(1);
  const auto twin = lockstep::ops::cpu::NewBackend(2);
  std::cout << backend->fingerprint() << "\n";
  for (const DType dtype : {DType::kF32, DType::kBf16, DType::kF16}) {
    lockstep::ops::Examiner exam(*backend, {dtype, dtype != DType::kF32, twin.get()});
    const absl::Status status = exam.CheckAll();
    std::cout << exam.cases() << " cases: " << status << "\n";
    if (!status.ok()) return 1;
  }
}
