#pragma once

#include <map>
#include <string>

#include "ops/cuda/kernel.h"
#include "ops/cuda/libraries/module.h"
#include "ops/defs/fused.h"

namespace lockstep::ops::cuda {

// Makes a kernel of each chain, and compiles those with the same source once.
class Generator {
 public:
  Built Build(const Fused& op, const Signature& types, const Target& target);

 private:
  absl::StatusOr<GeneratedKernel> Compile(const std::string& text, const Target& target);

  std::map<std::string, GeneratedKernel> by_text_;
};

}  // namespace lockstep::ops::cuda
