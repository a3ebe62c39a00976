#include "ops/cpu/runtime/kernel.h"
#include "ops/cpu/runtime/widened.h"
#include "ops/defs/all.h"

namespace lockstep::ops::cpu {

Built BuildAny(const Op& op, const Signature& types) {
  ASSIGN_OR_RETURN(TiledKernel kernel, Visit(op, [&](const auto& it) { return Build(it, types); }));
  if (op.Is<Add>() || op.Is<Cast>() || op.Is<Update>()) return kernel;
  return ThroughFloats(std::move(kernel), op, types);
}

}  // namespace lockstep::ops::cpu
