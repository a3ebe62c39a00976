#include "ops/cuda/steps.h"

#include <algorithm>
#include <utility>

#include "ops/cuda/kernels/convert.h"

namespace lockstep::ops::cuda {

Slot Steps::Reserve(int64_t bytes) {
  return std::exchange(*own_workspace_, *own_workspace_ + RoundUp(bytes, kAlignment));
}

void Steps::Add(DeviceKernel kernel) { steps_.push_back(std::move(kernel)); }

void Steps::Add(Built kernel, std::vector<Slot> inputs, std::vector<Slot> outputs) {
  status_.Update(kernel.status());
  if (!kernel.ok()) return;
  kernel->start = [start = kernel->start, inputs = std::move(inputs), outputs = std::move(outputs),
                   own = own_workspace_](LaunchContext& context, Libraries& libraries) {
    const Branches given = context.branches;
    for (int branch = 0; branch < context.count; ++branch) {
      const Pointers& whole = given.at[branch];
      Pointers& at = context.branches.at[branch] = {.workspace = own->In(whole)};
      for (size_t i = 0; i < inputs.size(); ++i) at.input[i] = inputs[i].In(whole);
      for (size_t i = 0; i < outputs.size(); ++i) at.output[i] = outputs[i].In(whole);
    }
    absl::Status status = start(context, libraries);
    context.branches = given;
    return status;
  };
  steps_.push_back(*std::move(kernel));
}

void Steps::Call(const Planned& planned, std::vector<Slot> tensors) {
  status_.Update(planned.status());
  if (!planned.ok()) return;
  DeviceKernel kernel;
  kernel.calls_library = true;
  kernel.workspace = (*planned)->workspace_bytes;
  kernel.chosen_engines = (*planned)->engine;
  kernel.start = [call = *planned, tensors = std::move(tensors), own = own_workspace_](
                     LaunchContext& context, Libraries& libraries) {
    const Pointers& at = context.branches.at[0];
    std::vector<void*> addresses;
    addresses.reserve(tensors.size());
    for (const Slot& tensor : tensors) addresses.push_back(tensor.In<char>(at));
    context.after_custom_kernel = false;
    return call->Start(libraries, addresses, own->In(at), context.stream);
  };
  steps_.push_back(std::move(kernel));
}

void Steps::Convert(const TensorType& from, Slot source, DType to, Slot target) {
  Add(CustomKernel(StartConversion, Conversion{Int(from.elements()), from.dtype, to}), {source},
      {target});
}

Slot Steps::Converted(const TensorType& from, Slot source, DType to) {
  if (from.dtype == to || (!IsNarrow(from.dtype) && !IsNarrow(to))) return source;
  const Slot copy = Reserve(StorageBytes(to, from.elements()));
  Convert(from, source, to, copy);
  return copy;
}

Slot Steps::Prepared(DeviceKernel prepare, int64_t bytes, std::string layout) {
  if (target_.has_weight) {
    packer_ = {std::make_shared<DeviceKernel>(std::move(prepare)), bytes, std::move(layout)};
    return Slot::Input(1);
  }
  const Slot copy = Reserve(bytes);
  Add(std::move(prepare), {Slot::Input(1)}, {copy});
  return copy;
}

Slot Steps::WeightAs(const TensorType& weight, DType dtype) {
  // A frozen weight is narrow to save memory, so no wider copy of it is kept.
  if (IsNarrow(weight.dtype) || !IsNarrow(dtype)) return Converted(weight, Slot::Input(1), dtype);
  return Prepared(
      CustomKernel(StartConversion, Conversion{Int(weight.elements()), weight.dtype, dtype}),
      StorageBytes(dtype, weight.elements()),
      absl::StrCat(weight.elements(), " of type ", static_cast<int>(dtype)));
}

Built Steps::Finish() {
  RETURN_IF_ERROR(status_);
  DeviceKernel whole;
  whole.packer = std::move(packer_);
  for (const DeviceKernel& part : steps_) {
    whole.workspace = std::max(whole.workspace, own_workspace_->bytes + part.workspace);
    whole.calls_library |= part.calls_library;
    whole.tables.insert(whole.tables.end(), part.tables.begin(), part.tables.end());
    if (!part.chosen_engines.empty())
      absl::StrAppend(&whole.chosen_engines, part.chosen_engines, ";");
  }
  whole.start = [steps = std::move(steps_)](LaunchContext& context,
                                            Libraries& libraries) -> absl::Status {
    for (const DeviceKernel& step : steps) RETURN_IF_ERROR(step.start(context, libraries));
    return absl::OkStatus();
  };
  return whole;
}

Built ThroughFloats(const Signature& types, const Target& target,
                    const std::function<Built(const Signature&, const Target&)>& build) {
  Target inner = target;
  inner.has_weight = false;
  Steps steps(inner);
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  for (const TensorType& type : types.inputs)
    inputs.push_back(steps.Converted(type, Slot::Input(Int(std::ssize(inputs))), DType::kF32));
  for (const TensorType& type : types.outputs)
    outputs.push_back(IsNarrow(type.dtype) ? steps.Reserve(4 * type.elements())
                                           : Slot::Output(Int(std::ssize(outputs))));
  steps.Add(build(Widened(types), inner), inputs, outputs);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const TensorType& type = types.outputs[i];
    if (IsNarrow(type.dtype)) steps.Convert({type.shape}, outputs[i], type.dtype, Slot::Output(i));
  }
  return steps.Finish();
}

}  // namespace lockstep::ops::cuda
