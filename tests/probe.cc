// Runs one operator on given tensors, so that the Python tests can hold it beside PyTorch's.
//
//   probe BACKEND DESCRIPTION IN.safetensors OUT.safetensors
//
// DESCRIPTION is JSON: the operator's name as `op`, and its attributes. Tensors are named by their
// position; "start0" and so on are what the outputs hold beforehand.

#include <iostream>

#include <nlohmann/json.hpp>

#include "job/job_file.h"
#include "job/recipe.h"
#include "model/safetensors.h"
#include "ops/cpu/backend.h"
#include "ops/reference/backend.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

ops::Extent ExtentOf(const Json& pair) { return {pair.at(0), pair.at(1)}; }

absl::StatusOr<ops::Op> OpFrom(const Json& it) {
  const std::string name = it.at("op");
  const auto window = [&] {
    return ops::Window{ExtentOf(it.at("kernel")), ExtentOf(it.at("stride")),
                       ExtentOf(it.at("padding"))};
  };
  const bool sparse = it.value("sparse", false);
  if (name == "conv2d") return ops::Conv2d{window()};
  if (name == "conv2d_input_grad")
    return ops::Conv2dInputGrad{window(), ExtentOf(it.at("input")), sparse};
  if (name == "conv2d_weight_grad") return ops::Conv2dWeightGrad{window(), true, sparse};
  if (name == "linear") return ops::Linear{};
  if (name == "linear_input_grad") return ops::LinearInputGrad{};
  if (name == "linear_weight_grad") return ops::LinearWeightGrad{true};
  if (name == "batch_norm") return ops::BatchNorm{it.at("eps"), it.at("momentum")};
  if (name == "batch_norm_eval") return ops::BatchNormEval{it.at("eps")};
  if (name == "batch_norm_grad") return ops::BatchNormGrad{};
  if (name == "relu") return ops::Relu{};
  if (name == "relu_grad") return ops::ReluGrad{};
  if (name == "dropout") return ops::Dropout{{}, it.at("p")};
  if (name == "max_pool2d") return ops::MaxPool2d{window()};
  if (name == "max_pool2d_grad") return ops::MaxPool2dGrad{window(), ExtentOf(it.at("input"))};
  if (name == "cross_entropy") return ops::CrossEntropy{it.at("label_smoothing")};
  if (name == "score") return ops::Score{it.at("label_smoothing")};
  return BadInput("unknown operator ", name);
}

absl::StatusOr<std::string> Launch(ops::Backend& backend, const ops::Op& op,
                                   const model::StoredTensors& given) {
  std::vector<std::unique_ptr<ops::Buffer>> buffers;
  const auto place = [&](const std::string& name, int64_t bytes) -> absl::StatusOr<ops::Address> {
    ASSIGN_OR_RETURN(buffers.emplace_back(), backend.Allocate(bytes));
    const std::string_view start = given.contains(name) ? given.at(name).bytes : "";
    RETURN_IF_ERROR(backend.Upload(ops::BytesOf(start), buffers.back()->address()));
    return buffers.back()->address();
  };

  ops::Types inputs;
  ops::Operands operands;
  for (std::string name = "0"; given.contains(name); name = absl::StrCat(inputs.size())) {
    const model::StoredTensor& tensor = given.at(name);
    inputs.push_back({tensor.shape, tensor.dtype == "I32" ? ops::DType::kI32 : ops::DType::kF32});
    ASSIGN_OR_RETURN(operands.inputs.emplace_back(), place(name, inputs.back().bytes()));
  }
  ASSIGN_OR_RETURN(const ops::Signature signature, ops::SignatureOf(op, inputs));
  for (const ops::TensorType& type : signature.outputs) {
    const std::string name = absl::StrCat("start", operands.outputs.size());
    ASSIGN_OR_RETURN(operands.outputs.emplace_back(), place(name, type.bytes()));
  }
  ASSIGN_OR_RETURN(const auto kernel, backend.Compile(op, signature));
  ASSIGN_OR_RETURN(operands.workspace, place("", kernel->workspace_bytes()));
  ASSIGN_OR_RETURN(const auto recording, backend.Record({{{ops::Launch{kernel.get(), operands}}}}));
  RETURN_IF_ERROR(recording->Replay());

  model::StoredTensors results;
  std::vector<std::vector<float>> values;
  for (const ops::TensorType& type : signature.outputs) {
    const size_t index = values.size();
    values.emplace_back(type.elements());
    RETURN_IF_ERROR(backend.Download(operands.outputs[index], ops::WritableBytesOf(values.back())));
    results[absl::StrCat(index)] = {type.dtype == ops::DType::kI32 ? "I32" : "F32", type.shape,
                                    model::ViewOf(values.back())};
  }
  return model::SerializeSafetensors(results);
}

// One step of the optimizer and the schedule of the job in `it`. Its scalars become input 0.
absl::StatusOr<std::string> Update(ops::Backend& backend, const Json& it,
                                   model::StoredTensors given) {
  ASSIGN_OR_RETURN(const auto file, job::JobFile::Parse(it.at("job").dump(), "probe.json", {}));
  const ops::UpdateRule rule = job::UpdateRuleOf(file.spec().optimizer());
  const std::vector scalars = {
      ops::ScalarsFor(rule, job::LearningRate(file.spec(), it.at("epoch")), it.at("step"))};
  given["0"] = {"F32", {ops::kUpdateScalarWords}, model::ViewOf(scalars)};
  return Launch(backend, ops::Update{rule, {given.at("1").shape[0]}}, given);
}

absl::Status Probe(const std::vector<std::string>& arguments) try {
  const auto backend =
      arguments.at(0) == "cpu" ? ops::cpu::NewBackend(2) : ops::reference::NewBackend();
  const Json description = Json::parse(arguments.at(1));
  ASSIGN_OR_RETURN(const std::string file, ReadFile(arguments.at(2), 1 << 30));
  ASSIGN_OR_RETURN(const model::StoredTensors given, model::ParseSafetensors(file));
  std::string results;
  if (description.at("op") == "update") {
    ASSIGN_OR_RETURN(results, Update(*backend, description, given));
  } else {
    ASSIGN_OR_RETURN(const ops::Op op, OpFrom(description));
    ASSIGN_OR_RETURN(results, Launch(*backend, op, given));
  }
  return WriteFileAtomically(arguments.at(3), results);
} catch (const std::exception& error) {
  return BadInput(error.what());
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  const absl::Status status = lockstep::Probe({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
