#include "model/captured/captured.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include <absl/strings/escaping.h>
#include <absl/strings/strip.h>

#include "base/text.h"
#include "job/schema.h"
#include "model/captured/interpreter.h"
#include "model/captured/validate.h"
#include "model/functional.h"
#include "model/safetensors.h"
#include "model/task.h"

namespace lockstep::model::captured {
namespace {

// Before the program in base64. A later version must read every earlier one.
constexpr std::string_view kFormat = "1:";

Words Decode(const v1::CapturedConstant& constant) {
  const Shape shape = CheckedShape({constant.shape().begin(), constant.shape().end()});
  const std::string& bytes = constant.data();
  const bool is_narrow = constant.type() == v1::ELEMENT_TYPE_UINT8;
  Require(std::ssize(bytes) == ops::Elements(shape) * (is_narrow ? 1 : 4),
          "has a constant of the wrong size");
  auto words = std::make_shared<std::vector<float>>(ops::Elements(shape));
  if (is_narrow) {
    std::ranges::transform(bytes, words->begin(),
                           [](uint8_t byte) { return std::bit_cast<float>(int32_t{byte}); });
  } else {
    std::memcpy(words->data(), bytes.data(), bytes.size());
  }
  return words;
}

class Captured : public Imported, public Task {
 public:
  Captured(v1::CapturedProgram program, ops::Schema inputs, std::string encoded)
      : program_(std::move(program)),
        inputs_(std::move(inputs)),
        encoded_(std::move(encoded)),
        aliases_(program_.aliases().begin(), program_.aliases().end()),
        metric_names_(program_.metrics().begin(), program_.metrics().end()) {
    for (const v1::CapturedConstant& constant : program_.constants())
      constants_.push_back(Decode(constant));
  }

  const Task* task() const override { return program_.classifier() ? nullptr : this; }
  const std::map<std::string, std::string>& aliases() const override { return aliases_; }
  const char* metadata_key() const override { return kProgramKey; }
  const std::string& encoded() const override { return encoded_; }
  std::string whole_batch_because() const override {
    return Printable(program_.whole_batch_because());
  }

  std::optional<double> RateFactor(int64_t step, int64_t epoch) const override {
    const int64_t index = program_.rate_for_each_step() ? step : epoch;
    if (index >= program_.rate_factors_size()) return std::nullopt;
    return program_.rate_factors(static_cast<int>(index));
  }

  Tensor Build(const Tensor& images) const override {
    Network& network = *images.network;
    Tensor given = Permute(images, {0, 2, 3, 1});
    const Shape own(given.shape.begin() + 1, given.shape.end());
    Require(own == inputs_.back().shape, "was captured for images of ",
            ops::ToString(inputs_.back().shape),
            " as height, width and channels, but the data's are ", ops::ToString(own));
    ops::ShardShape shard = {images[0]};
    const v1::CapturedGraph& graph = GraphFor(network.training(), shard);
    if (graph.batch() != 0) {
      Require(network.options().export_trace == nullptr,
              "has a fixed batch size, so it cannot be exported");
      given = Pad(given, Shape(4), {graph.batch() - shard.samples, 0, 0, 0});
      shard = {graph.batch()};
    }
    const Tensor logits = Run(network, graph, shard, {given, given}, {graph.result()})[0];
    Require(network.DtypeOf(logits) != ops::DType::kI32, "gives no logits");
    network.SetDtype(network.DtypeOf(logits));
    return Slice(logits, 0, 0, images[0]);
  }

  const std::vector<std::string>& metric_names() const override { return metric_names_; }

  Results Build(Network& network) const override {
    return Within("model.program", [&] {
      const v1::CapturedGraph& graph = GraphFor(network.training(), network.options().shard);
      const auto ends = Run(network, graph, network.options().shard, Inputs(network),
                            {graph.result(), graph.objective()});
      const int64_t metrics = 1 + std::ssize(metric_names_);
      if (!network.training()) return Results{Wide(ends[0], {1, 2 * metrics})};
      return Results{Wide(ends[0], {metrics}),
                     {{Wide(ends[1], {1}), network.Apply(ops::Constant::Filled({1}, 1), {})[0]}}};
    });
  }

  bool HasFirstPass(Mode mode) const override {
    return std::ranges::any_of(program_.graphs(), [&](const v1::CapturedGraph& graph) {
      return graph.training() == (mode == Mode::kTrain) && (graph.has_sums() || graph.has_rows());
    });
  }

  Cut BuildFirstPass(Network& network) const override {
    return Within("model.program", [&] {
      const ops::ShardShape& shard = network.options().shard;
      const v1::CapturedGraph& graph = GraphFor(network.training(), shard);
      std::vector<int> wanted;
      if (graph.has_sums()) wanted.push_back(graph.sums());
      if (graph.has_rows()) wanted.push_back(graph.rows());
      const std::vector<Tensor> ends = Run(network, graph, shard, Inputs(network), wanted);
      Cut cut;
      if (graph.has_sums()) cut.sums = Wide(ends.front(), {-1});
      if (graph.has_rows()) cut.rows = Wide(ends.back(), {shard.samples, -1});
      return cut;
    });
  }

  ops::ShardShape ExampleShard(int64_t samples) const override {
    ops::ShardShape shard = {program_.graphs(0).batch() > 0 ? program_.graphs(0).batch() : samples};
    std::copy_n(program_.example_lengths().begin(),
                std::min<size_t>(program_.example_lengths_size(), shard.lengths.size()),
                shard.lengths.begin());
    return shard;
  }

  bool depends_on_batch() const override { return true; }

 private:
  static Value Wide(const Tensor& x, const Shape& shape) {
    Require(x.network->DtypeOf(x) != ops::DType::kI32, "ends in integers");
    return x.network->Plain(x, Resolved(shape, x.shape), ops::DType::kF32);
  }

  const v1::CapturedGraph& GraphFor(bool training, const ops::ShardShape& shard) const {
    for (const v1::CapturedGraph& graph : program_.graphs()) {
      const bool has_room =
          graph.batch() == 0 || graph.batch() == shard.samples ||
          (graph.takes_padding() && program_.classifier() && graph.batch() > shard.samples);
      if (graph.training() == training && has_room &&
          (graph.lengths().empty() || std::ranges::equal(graph.lengths(), shard.lengths)))
        return graph;
    }
    throw ShapeError("was captured for fixed sizes, and not for this batch of ",
                     Count(shard.samples, "sample"));
  }

  std::vector<Tensor> Inputs(Network& network) const {
    std::vector<Tensor> inputs;
    for (const ops::Field& field : inputs_) {
      const Value value = network.Input(field);
      inputs.push_back(network.Wrap(value, network.type(value).shape));
    }
    return inputs;
  }

  std::vector<Tensor> Run(Network& network, const v1::CapturedGraph& graph,
                          const ops::ShardShape& shard, std::vector<Tensor> inputs,
                          const std::vector<int>& wanted) const {
    Sources sources = {network, program_, constants_, shard, std::move(inputs)};
    for (const v1::CapturedTensor& tensor : program_.tensors()) {
      sources.state.push_back(network.Declare(
          StateTensor{.name = tensor.name(),
                      .shape = CheckedShape({tensor.shape().begin(), tensor.shape().end()}),
                      .trained = tensor.role() == v1::CapturedTensor::ROLE_TRAINED,
                      .frozen = tensor.role() == v1::CapturedTensor::ROLE_FROZEN}));
    }
    for (int i = 0; i < program_.constants_size(); ++i) DeclareFixed(network, i);
    return Interpret(sources, graph, wanted);
  }

  void DeclareFixed(Network& network, int index) const {
    const v1::CapturedConstant& constant = program_.constants(index);
    for (const std::string& name : constant.names()) {
      network.ReserveConstants(std::ssize(*constants_[index]));
      FixedTensor fixed = {name, {constant.shape().begin(), constant.shape().end()}};
      if (constant.type() == v1::ELEMENT_TYPE_FLOAT32) {
        fixed.floats = *constants_[index];
      } else {
        for (const float word : *constants_[index])
          fixed.integers.push_back(std::bit_cast<int32_t>(word));
      }
      network.Declare(std::move(fixed));
    }
  }

  const v1::CapturedProgram program_;
  const ops::Schema inputs_;
  const std::string encoded_;
  const std::map<std::string, std::string> aliases_;
  const std::vector<std::string> metric_names_;
  std::vector<Words> constants_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Imported>> ModelIn(std::string_view weights) try {
  ASSIGN_OR_RETURN(Metadata metadata, ParseSafetensorsMetadata(weights));
  if (!metadata.contains(kProgramKey)) return BadInput("holds weights, but no captured program");
  std::string_view encoded = metadata[kProgramKey];
  std::string bytes;
  const bool decoded =
      absl::ConsumePrefix(&encoded, kFormat) && absl::Base64Unescape(encoded, &bytes);
  RETURN_IF_ERROR(CheckBeforeParsing(bytes));
  v1::CapturedProgram program;
  if (!decoded || !program.ParseFromString(bytes) || program.graphs().empty())
    return BadInput("is damaged, or from a later version of lockstep");
  RETURN_IF_ERROR(Validate(program));
  ASSIGN_OR_RETURN(ops::Schema inputs, job::SchemaOf(program.inputs()));
  return std::make_shared<Captured>(std::move(program), std::move(inputs),
                                    std::move(metadata[kProgramKey]));
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

}  // namespace lockstep::model::captured
