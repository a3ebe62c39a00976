#include "model/model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "model/differentiate.h"
#include "model/layers.h"
#include "model/passes.h"
#include "ops/packet.h"

namespace lockstep::model {
namespace {

bool NormalisesAcrossSamplesOnly(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    const ops::TensorType& x = graph.type(node.inputs[0]);
    return std::holds_alternative<ops::BatchNorm>(node.op) && x.elements() == x[0] * x.shape.back();
  });
}

}  // namespace

absl::StatusOr<Model> Model::Create(const v1::JobSpec& spec, const ops::Shape& sample) {
  Model model;
  model.architecture_ = [layers = spec.model()](Network& network, Features input) {
    return AddLayers(layers, network, input);
  };
  model.sample_ = sample;
  model.label_smoothing_ = static_cast<float>(spec.loss().label_smoothing());

  const int64_t largest_shard =
      std::min(spec.shard_size(), std::max(spec.batch_size(), spec.eval().batch_size()));
  ASSIGN_OR_RETURN(const Forward forward, model.BuildForward(Mode::kTrain, largest_shard));
  const ops::TensorType& logits = forward.graph.type(forward.logits.value);
  if (logits.rank() != 2 || forward.logits.order.differs()) {
    return BadInput("model.layers: must end in one score for each class, but ends in an image; ",
                    "finish with flatten and linear");
  }
  if (std::min(spec.shard_size(), spec.batch_size()) == 1 &&
      NormalisesAcrossSamplesOnly(forward.graph)) {
    return BadInput(spec.shard_size() == 1 ? "shard_size" : "batch_size",
                    ": is 1, so a batch_norm would have one value a channel, and learn nothing");
  }
  model.classes_ = logits[1];
  model.LayOut(forward.declared);
  if (model.parameter_count() == 0) return BadInput("model.layers: has no weights to train");
  return model;
}

void Model::LayOut(const std::vector<Network::Declared>& declared) {
  for (const Network::Declared& entry : declared) tensors_.push_back(entry.tensor);
  int64_t offset = 0;
  const auto place = [&](bool trained) {
    const int64_t start = offset;
    for (StateTensor& tensor : tensors_) {
      if (tensor.trained != trained) continue;
      tensor.offset = offset;
      offset += RoundUp(ops::Elements(tensor.shape), ops::kAlignment / 4);
    }
    return offset - start;
  };
  segments_.parameters = place(true);
  segments_.statistics = place(false);
  segments_.figures = 1;
}

int64_t Model::parameter_count() const {
  int64_t count = 0;
  for (const StateTensor& tensor : tensors_) {
    if (tensor.trained) count += ops::Elements(tensor.shape);
  }
  return count;
}

std::vector<Range> Model::Buckets() const {
  const int64_t smallest = std::max<int64_t>(32 << 10, segments_.size() / 16);
  std::vector<Range> buckets;
  int64_t end = segments_.size();
  for (const StateTensor& tensor : std::views::reverse(tensors_)) {
    if (!tensor.trained || (tensor.offset > 0 && end - tensor.offset < smallest)) continue;
    buckets.push_back({tensor.offset, end});
    end = tensor.offset;
  }
  return buckets;
}

absl::StatusOr<Model::Forward> Model::BuildForward(Mode mode, int64_t samples) const {
  using Layout = ops::PacketLayout;
  Forward forward;
  Graph& graph = forward.graph;
  forward.shard_info = graph.Input({{ops::kShardInfoWords}, ops::DType::kI32},
                                   {Space::kPacket, Layout::kInfoOffset});
  forward.labels =
      graph.Input({{samples}, ops::DType::kI32}, {Space::kPacket, Layout::kLabelsOffset});
  const Value images =
      graph.Input({{samples, sample_[0], sample_[1], sample_[2]}},
                  {Space::kPacket, Layout{samples, sample_floats()}.images_offset()});
  Network network(graph, mode, forward.shard_info);
  ASSIGN_OR_RETURN(forward.logits, architecture_(network, {images}));
  forward.declared = network.declared();
  return forward;
}

absl::Status Model::AddBackward(Forward& forward) const {
  Graph& graph = forward.graph;
  ASSIGN_OR_RETURN(const std::vector<Value> loss,
                   graph.Apply(ops::CrossEntropy{label_smoothing_},
                               {forward.logits.value, forward.labels, forward.shard_info}));
  graph.SetPlace(loss[0], {Space::kResult, loss_offset() * 4});

  std::vector<Value> weights;
  for (const Network::Declared& entry : forward.declared) {
    if (entry.tensor.trained) weights.push_back(entry.value);
  }
  const std::map<Value, Value> gradients =
      Differentiate(graph, forward.logits.value, loss[1], weights);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const Network::Declared& entry = forward.declared[i];
    graph.SetPlace(entry.change ? *entry.change : gradients.at(entry.value),
                   {Space::kResult, tensors_[i].offset * 4});
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Model::BuildGraph(Mode mode, int64_t samples) const {
  ASSIGN_OR_RETURN(Forward forward, BuildForward(mode, samples));
  Graph& graph = forward.graph;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    graph.SetPlace(forward.declared[i].value, {Space::kState, tensors_[i].offset * 4});
  }
  SinkReluBelowPooling(graph);
  if (mode == Mode::kTrain) {
    RETURN_IF_ERROR(AddBackward(forward));
  } else {
    ASSIGN_OR_RETURN(
        const std::vector<Value> scores,
        graph.Apply(ops::Score{label_smoothing_}, {forward.logits.value, forward.labels}));
    graph.SetPlace(scores[0], {Space::kResult, 0});
  }
  FuseRelu(graph);
  MarkSparseGradients(graph);
  return std::move(graph);
}

}  // namespace lockstep::model
