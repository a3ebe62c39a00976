#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/cuda/kernel.h"
#include "ops/cuda/kernels/slot.h"

namespace lockstep::ops::cuda {

// Makes one kernel of several that run in turn, and pass their results on through the workspace.
class Steps {
 public:
  explicit Steps(const Target& target) : target_(target) {}

  const Target& target() const { return target_; }

  // It lasts through all the steps.
  Slot Reserve(int64_t bytes);
  // One that knows the slots that it works on, and needs no workspace of its own.
  void Add(DeviceKernel kernel);
  void Add(Built kernel, std::vector<Slot> inputs, std::vector<Slot> outputs);
  void Call(const Planned& planned, std::vector<Slot> tensors);

  void Convert(const TensorType& from, Slot source, DType to, Slot target);
  // The tensor in another type, which may need no step.
  Slot Converted(const TensorType& from, Slot source, DType to);
  // What `prepare` makes of input 1. If that is a weight, it runs once a step and not once a shard.
  Slot Prepared(DeviceKernel prepare, int64_t bytes, std::string layout);
  // Input 1 in another type.
  Slot WeightAs(const TensorType& weight, DType dtype);

  // The first failure of any step.
  Built Finish();

 private:
  const Target& target_;
  std::vector<DeviceKernel> steps_;
  // Each step's own workspace follows all that is reserved, even after the step was added.
  std::shared_ptr<Slot> own_workspace_ = std::make_shared<Slot>(Slot::kWorkspace);
  std::optional<WeightPacker> packer_;
  absl::Status status_;
};

// Runs what `build` makes for fp32 copies of all the 16-bit operands.
Built ThroughFloats(const Signature& types, const Target& target,
                    const std::function<Built(const Signature&, const Target&)>& build);

}  // namespace lockstep::ops::cuda
