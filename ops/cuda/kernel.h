#pragma once

#include <functional>
#include <optional>
#include <string>

#include "ops/core/backend.h"
#include "ops/cuda/entry.h"
#include "ops/cuda/kernels/launch_context.h"
#include "ops/cuda/libraries/libraries.h"
#include "ops/cuda/runtime.h"

namespace lockstep::ops::cuda {

// Device memory that a kernel reads at every launch.
using Tables = std::vector<std::shared_ptr<Buffer>>;

struct DeviceKernel : Kernel {
  int64_t workspace_bytes() const override { return workspace; }
  const WeightPacker* weight_packer() const override { return packer ? &*packer : nullptr; }
  std::string_view engines() const override { return chosen_engines; }

  // Puts the work in the context's stream, which is being captured.
  std::function<absl::Status(LaunchContext&, Libraries&)> start;
  Tables tables;
  std::optional<WeightPacker> packer;
  std::string chosen_engines;
  int64_t workspace = 0;
  // Of the first output.
  int64_t elements = 0;
  // Then a context may have only one branch.
  bool calls_library = false;
  bool honours_mask = false;
  bool is_relu_grad = false;
};

// One of our own kernels, as opposed to a library's. It calls start(arguments..., context).
template <class Start, class... Arguments>
DeviceKernel CustomKernel(Start start, Arguments... arguments) {
  DeviceKernel kernel;
  kernel.start = [=](LaunchContext& context, Libraries& /*libraries*/) {
    return Check(start(arguments..., context), "launching a kernel");
  };
  return kernel;
}

inline DeviceKernel WithWorkspace(int64_t workspace, DeviceKernel kernel) {
  kernel.workspace = workspace;
  return kernel;
}

using Built = absl::StatusOr<DeviceKernel>;

// Kernels count with int, and may step a little past the end of a tensor before they check.
inline constexpr int64_t kMaxElements = (int64_t{1} << 31) - (1 << 26);

inline int Int(int64_t size) { return static_cast<int>(size); }

class Generator;

// What kernels are built for.
struct Target {
  // 90 for sm_90.
  int capability;
  Products products;
  Libraries& libraries;
  Generator& generator;
  // For the tables that an operator brings with it.
  Backend& memory;
  // As for Backend::CompileForWeight.
  bool has_weight = false;
};

Built Build(const Op& op, const Signature& types, const Target& target);

}  // namespace lockstep::ops::cuda
