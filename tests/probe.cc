// Runs one operator, or a part of the data pipeline, on given tensors, so that the Python tests can
// hold it beside PyTorch's.
//
//   probe BACKEND DESCRIPTION IN.safetensors OUT.safetensors
//
// DESCRIPTION is JSON: the operator's name as `op`, and its attributes. Tensors are named by their
// position; "start0" and so on are what the outputs hold beforehand.

#include <iostream>
#include <list>

#include <nlohmann/json.hpp>

#include "data/image/transforms.h"
#include "data/source.h"
#include "job/job_file.h"
#include "job/recipe.h"
#include "job/schedule.h"
#include "model/safetensors.h"
#include "ops/cpu/backend.h"
#include "ops/defs/attention.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/conv.h"
#include "ops/defs/linear.h"
#include "ops/defs/loss.h"
#include "ops/defs/pool.h"
#include "ops/optim/update.h"
#include "ops/reference/backend.h"
#include "tests/probe_onnx.h"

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
  const int64_t groups = it.value("groups", 1);
  if (name == "conv2d") return ops::Conv2d{window(), false, groups};
  if (name == "conv2d_input_grad")
    return ops::Conv2dInputGrad{window(), ExtentOf(it.at("input")), sparse, groups};
  if (name == "conv2d_weight_grad")
    return ops::Conv2dWeightGrad{window(), groups == 1, sparse, groups};
  if (name == "linear") return ops::Linear{.fp8 = it.value("fp8", false)};
  if (name == "linear_input_grad") return ops::LinearInputGrad{it.value("fp8", false)};
  if (name == "linear_weight_grad") return ops::LinearWeightGrad{true};
  if (name == "batch_norm") return ops::BatchNorm{it.at("eps"), it.at("momentum")};
  if (name == "batch_norm_eval") return ops::BatchNormEval{it.at("eps")};
  if (name == "batch_norm_grad") return ops::BatchNormGrad{};
  if (name == "relu") return ops::Relu{};
  if (name == "relu_grad") return ops::ReluGrad{};
  if (name == "dropout") return ops::Dropout{{}, it.at("p")};
  if (name == "max_pool2d") return ops::MaxPool2d{window()};
  if (name == "max_pool2d_grad") return ops::MaxPool2dGrad{window(), ExtentOf(it.at("input"))};
  if (name == "attention") return ops::Attention{it.at("scale")};
  if (name == "attention_grad") return ops::AttentionGrad{it.at("scale")};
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
  ASSIGN_OR_RETURN(const ops::Signature signature, op.SignatureFor(inputs));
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
  const ops::UpdateRule rule = job::UpdateRuleOf(file.spec());
  const std::vector scalars = {
      ops::ScalarsFor(rule, job::LearningRate(file.spec(), it.at("step"), 1), it.at("step"))};
  given["0"] = {"F32", {ops::kUpdateScalarWords}, model::ViewOf(scalars)};
  return Launch(backend, ops::Update{rule, {given.at("1").shape[0]}}, given);
}

// Input 0, to `format` and back, without a scale.
absl::StatusOr<std::string> Round(const Json& it, const model::StoredTensors& given) {
  ASSIGN_OR_RETURN(std::vector<float> values, model::ToFloats(given.at("0")));
  const std::string format = it.at("format");
  if (format.ends_with("16")) {
    std::vector<uint16_t> codes(values.size());
    const ops::Numbers narrow = {codes.data(),
                                 format == "bf16" ? ops::DType::kBf16 : ops::DType::kF16};
    ops::Narrow(values, narrow);
    ops::Widen(narrow, values);
  } else {
    using enum ops::Format;
    ops::RoundTo(format == "tf32" ? kTf32 : format == "e4m3" ? kE4M3 : kE5M2, 1, values);
  }
  return model::SerializeSafetensors({{"0", {"F32", {std::ssize(values)}, model::ViewOf(values)}}});
}

// The learning rate of each of the job's steps.
absl::StatusOr<std::string> Rates(const Json& it) {
  ASSIGN_OR_RETURN(const auto file, job::JobFile::Parse(it.at("job").dump(), "probe.json", {}));
  const int64_t steps_per_epoch = it.at("steps_per_epoch");
  std::vector<double> rates(file.spec().epochs() * steps_per_epoch);
  for (int64_t step = 0; step < std::ssize(rates); ++step) {
    rates[step] = job::LearningRate(file.spec(), step, steps_per_epoch);
  }
  return model::SerializeSafetensors({{"0", {"F64", {std::ssize(rates)}, model::ViewOf(rates)}}});
}

// The job's first samples in training, after their transforms, and then their masks.
absl::StatusOr<std::string> Load(const Json& it) {
  ASSIGN_OR_RETURN(const auto file, job::JobFile::Parse(it.at("job").dump(), "probe.json", {}));
  ASSIGN_OR_RETURN(const data::Splits splits, data::Open(file.spec(), {}));
  ASSIGN_OR_RETURN(
      const auto transforms,
      data::Transforms::Create(file.spec().data(), data::Split::kTrain, splits.train->shape()));
  model::StoredTensors results;
  std::list<std::vector<float>> values;
  data::Scratch scratch;
  const auto keep = [&](int64_t index, const data::Image& image) {
    results[absl::StrCat(index)] = {"F32",
                                    {image.shape.height, image.shape.width, image.shape.channels},
                                    model::ViewOf(values.emplace_back(image.pixels))};
  };
  const int64_t count = it.at("count");
  for (int64_t i = 0; i < count; ++i) {
    RETURN_IF_ERROR(transforms.Load(*splits.train, i % splits.train->size(), {}, i, scratch));
    keep(i, scratch.image);
    if (splits.train->has_masks()) keep(count + i, scratch.mask);
  }
  return model::SerializeSafetensors(results);
}

// Input 0 is the bytes of a file, and `box` is top, bottom, left and right.
absl::StatusOr<std::string> Decode(const Json& it, const model::StoredTensors& given) {
  const std::vector<int64_t> sides = it.at("box");
  const data::Box box = {{sides.at(0), sides.at(1)}, {sides.at(2), sides.at(3)}};
  data::RgbImage decoded;
  RETURN_IF_ERROR(data::DecodeImage(given.at("0").bytes, decoded, box));
  std::vector<uint8_t> pixels;
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
    std::copy_n(&decoded.rgb[decoded.OffsetOf(row, box.columns.begin)], 3 * box.columns.size(),
                std::back_inserter(pixels));
  }
  return model::SerializeSafetensors(
      {{"0", {"U8", {box.rows.size(), box.columns.size(), 3}, model::ViewOf(pixels)}}});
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
  } else if (description.at("op") == "onnx") {
    ASSIGN_OR_RETURN(results,
                     RunOnnx(*backend, description.at("file"), description.at("gradients"), given));
  } else if (description.at("op") == "onnx_operators") {
    results = OnnxOperators();
  } else if (description.at("op") == "round") {
    ASSIGN_OR_RETURN(results, Round(description, given));
  } else if (description.at("op") == "rates") {
    ASSIGN_OR_RETURN(results, Rates(description));
  } else if (description.at("op") == "load") {
    ASSIGN_OR_RETURN(results, Load(description));
  } else if (description.at("op") == "decode") {
    ASSIGN_OR_RETURN(results, Decode(description, given));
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
