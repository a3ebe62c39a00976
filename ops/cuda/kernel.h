#pragma once

#include <functional>

#include "ops/core/backend.h"
#include "ops/cuda/entry.h"
#include "ops/cuda/kernels/launch_context.h"
#include "ops/cuda/kernels/product.h"
#include "ops/cuda/runtime.h"

namespace lockstep::ops::cuda {

class Cudnn;
class CublasLt;

// Handles of the libraries, which no two streams may share. Each opens at its first use, since that
// is slow and small models need neither.
struct Libraries {
  std::shared_ptr<Cudnn> cudnn;
  std::shared_ptr<CublasLt> cublas_lt;
};

// Device memory that a kernel reads at every launch.
using Tables = std::vector<std::shared_ptr<Buffer>>;

struct DeviceKernel : Kernel {
  int64_t workspace_bytes() const override { return workspace; }

  // Puts the work in the context's stream, which is being captured.
  std::function<absl::Status(LaunchContext&, Libraries&)> start;
  Tables tables;
  int64_t workspace = 0;
  // Of the first output.
  int64_t elements = 0;
  // Then a context may have only one branch.
  bool calls_library = false;
  bool honours_mask = false;
  bool is_relu_grad = false;
};

// A kernel that calls start(arguments..., context).
template <class Start, class... Arguments>
DeviceKernel Own(Start start, Arguments... arguments) {
  DeviceKernel kernel;
  kernel.start = [=](LaunchContext& context, Libraries& /*libraries*/) {
    return Check(start(arguments..., context), "launching a kernel");
  };
  return kernel;
}

DeviceKernel Then(DeviceKernel first, const DeviceKernel& second);

// What kernels are built for.
struct Target {
  // 90 for sm_90.
  int capability;
  Products products;
  Libraries& libraries;
  // For the tables that an operator brings with it.
  Backend& memory;
};

absl::StatusOr<DeviceKernel> Build(const Op& op, const Signature& types, const Target& target);

}  // namespace lockstep::ops::cuda
