#include "model/model.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "job/recipe.h"
#include "model/differentiate.h"
#include "model/layers.h"
#include "model/passes.h"
#include "model/zoo.h"
#include "ops/sample_score.h"

namespace lockstep::model {
namespace {

bool NormalisesAcrossSamplesOnly(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    const ops::TensorType& x = graph.type(node.inputs[0]);
    return std::holds_alternative<ops::BatchNorm>(node.op) && x.elements() == x[0] * x.shape.back();
  });
}

}  // namespace

absl::StatusOr<Model> Model::Create(const v1::JobSpec& spec, const ops::Shape& sample,
                                    int64_t data_classes) {
  Model model;
  model.architecture_ = [given = spec.model(), data_classes](Network& network, Features input) {
    if (!given.has_arch()) return AddLayers(given, network, input);
    const int64_t classes = given.has_classes() ? given.classes() : data_classes;
    return At("model.arch", AddZooModel(FindInZoo(given.arch()), classes, network, input));
  };
  model.frozen_ = spec.model().freeze();
  model.head_ = spec.model().has_arch() ? kZooHead : "";
  model.has_targets_ = job::HasSoftTargets(spec);
  model.sample_ = sample;
  model.precision_ = job::PrecisionOf(spec);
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
  model.LayOut(forward);
  RETURN_IF_ERROR(At("model.freeze", CheckPatterns(model.frozen_, model.tensors_)));
  if (model.parameter_count() == 0) {
    return BadInput(model.frozen_.empty() ? "model.layers: has" : "model.freeze: leaves",
                    " no weights to train");
  }
  RETURN_IF_ERROR(model.FormRuns(spec.optimizer()));
  return model;
}

void Model::LayOut(const Forward& forward) {
  constexpr int64_t kAligned = ops::kAlignment / 4;
  for (const Network::Declared& entry : forward.declared) tensors_.push_back(entry.tensor);
  int64_t offset = 0;
  const auto place = [&](bool trained, bool frozen, bool packed = false) {
    const int64_t start = offset;
    for (StateTensor& tensor : tensors_) {
      if (tensor.trained != trained || tensor.frozen != frozen || tensor.packed != packed) continue;
      tensor.offset = offset;
      offset += RoundUp(ops::Elements(tensor.shape), kAligned);
    }
    return offset - start;
  };
  place(true, false);
  segments_.packed = place(true, false, true);
  segments_.parameters = offset;
  segments_.statistics = place(false, false);
  segments_.figures = ops::kStepFigures + (precision_.scales_loss ? ops::kLossScalerWords : 0);
  offset += kAligned;
  place(false, true);
  zeros_offset_ = state_floats_ = offset;
  for (const Value zeros : forward.zeros) {
    state_floats_ = std::max(state_floats_, offset + forward.graph.type(zeros).elements());
  }
}

absl::Status Model::FormRuns(const v1::OptimizerSpec& optimizer) {
  RETURN_IF_ERROR(At("optimizer.no_decay", CheckPatterns(optimizer.no_decay(), tensors_)));
  for (int i = 0; i < optimizer.groups_size(); ++i) {
    RETURN_IF_ERROR(At(absl::StrCat("optimizer.groups.", i, ".match"),
                       CheckPatterns(optimizer.groups(i).match(), tensors_)));
  }
  std::vector<StateTensor> in_order = tensors_;
  std::ranges::sort(in_order, {}, &StateTensor::offset);
  for (const StateTensor& tensor : in_order) {
    if (!tensor.trained) continue;
    ops::ParameterRun run = {segments_.parameters, 1, optimizer.weight_decay()};
    for (const v1::ParameterGroup& group : optimizer.groups()) {
      if (!Matches(group.match(), tensor)) continue;
      if (group.has_lr()) run.rate_factor = group.lr() == 0 ? 0 : group.lr() / optimizer.lr();
      if (group.has_weight_decay()) run.weight_decay = group.weight_decay();
    }
    if (Matches(optimizer.no_decay(), tensor)) run.weight_decay = 0;
    if (!runs_.empty()) {
      ops::ParameterRun& last = runs_.back();
      if (last.rate_factor == run.rate_factor && last.weight_decay == run.weight_decay) continue;
      last.end = tensor.offset;
    }
    runs_.push_back(run);
  }
  return absl::OkStatus();
}

ops::RowLayout Model::state_layout() const {
  return {state_floats_, segments_.packed_range(), precision_.packing.weights,
          precision_.fp8_copy && segments_.packed > 0};
}

ops::PacketLayout Model::Packet(Mode mode, int64_t samples) const {
  return {samples, sample_floats(), mode == Mode::kTrain && has_targets_ ? classes_ : 0};
}

int64_t Model::LogitsOffset(int64_t samples) {
  return RoundUp(samples * int64_t{sizeof(ops::SampleScore)}, ops::kAlignment);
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
  if (segments_.packed > 0) {
    for (const auto& section : ops::ContributionLayout(segments_).Sections({0, segments_.size()})) {
      buckets.insert(buckets.begin(), section.floats);
    }
    return buckets;
  }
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
  Network network(graph, mode, forward.shard_info, frozen_, precision_);
  ASSIGN_OR_RETURN(forward.logits,
                   architecture_(network, {network.Cast(images, precision_.activations)}));
  graph.Enter({"loss"});
  forward.logits.value = network.Cast(forward.logits.value, ops::DType::kF32);
  forward.declared = network.declared();
  forward.zeros = network.zeros();
  return forward;
}

absl::Status Model::AddBackward(Forward& forward) const {
  Graph& graph = forward.graph;
  std::vector<Value> inputs = {forward.logits.value, forward.labels, forward.shard_info};
  if (const ops::TensorType logits = graph.type(forward.logits.value); has_targets_) {
    inputs.push_back(
        graph.Input(logits, {Space::kPacket, Packet(Mode::kTrain, logits[0]).targets_offset()}));
  }
  ASSIGN_OR_RETURN(const std::vector<Value> loss,
                   graph.Apply(ops::CrossEntropy{label_smoothing_}, inputs));
  const ops::RowLayout result = ops::ContributionLayout(segments_);
  graph.SetPlace(loss[0], {Space::kResult, result.OffsetOf(figures_offset())});
  Value logits_gradient = loss[1];
  if (precision_.scales_loss) {
    const Value scale =
        graph.Input({{1}}, {Space::kState, state_layout().OffsetOf(scaler_offset())});
    ASSIGN_OR_RETURN(const auto scaled, graph.Apply(ops::Cast{ops::DType::kF32}, {loss[1], scale}));
    logits_gradient = scaled[0];
  }

  std::vector<Value> weights;
  for (const Network::Declared& entry : forward.declared) {
    if (entry.tensor.trained) weights.push_back(entry.value);
  }
  const std::map<Value, Value> gradients =
      Differentiate(graph, forward.logits.value, logits_gradient, weights);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const Network::Declared& entry = forward.declared[i];
    if (entry.tensor.frozen) continue;
    graph.SetPlace(entry.change ? *entry.change : gradients.at(entry.value),
                   {Space::kResult, result.OffsetOf(tensors_[i].offset)});
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Model::BuildGraph(Mode mode, int64_t samples) const {
  ASSIGN_OR_RETURN(Forward forward, BuildForward(mode, samples));
  Graph& graph = forward.graph;
  const ops::RowLayout state = state_layout();
  for (size_t i = 0; i < tensors_.size(); ++i) {
    const int64_t index = tensors_[i].offset;
    const bool reads_copy = tensors_[i].packed && state.has_copy;
    graph.SetPlace(forward.declared[i].value,
                   {Space::kState, reads_copy ? state.CopyOffsetOf(index) : state.OffsetOf(index)});
  }
  for (const Value zeros : forward.zeros)
    graph.SetPlace(zeros, {Space::kState, state.OffsetOf(zeros_offset_)});
  SinkReluBelowPooling(graph);
  if (mode == Mode::kTrain) {
    RETURN_IF_ERROR(AddBackward(forward));
  } else {
    ASSIGN_OR_RETURN(
        const std::vector<Value> scores,
        graph.Apply(ops::Score{label_smoothing_}, {forward.logits.value, forward.labels}));
    graph.SetPlace(scores[0], {Space::kResult, 0});
    graph.SetPlace(forward.logits.value, {Space::kResult, LogitsOffset(samples)});
  }
  FuseRelu(graph);
  MarkSparseGradients(graph);
  return std::move(graph);
}

}  // namespace lockstep::model
