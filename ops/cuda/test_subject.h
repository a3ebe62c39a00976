#pragma once

#include <string>

#include "ops/conformance/suite.h"
#include "ops/cuda/testing.h"

namespace lockstep::ops::cuda {

// The CUDA back end under the conformance suite's fixture.
inline Subject CudaSubject(const std::string& name, bool emulator, int device = 0,
                           Products products = Products::kByShape) {
  return {
      .name = name,
      .create = [=](int branches) { return LoadForTest(emulator, {device, branches, products}); },
      .is_emulated = emulator,
      // The choice of libraries changes no other kernel.
      .only_products = emulator && products == Products::kLibraries};
}

}  // namespace lockstep::ops::cuda
