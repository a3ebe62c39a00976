#include "model/model.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "job/recipe.h"
#include "model/differentiate.h"
#include "model/functional.h"
#include "model/layers.h"
#include "model/passes.h"
#include "model/zoo/zoo.h"
#include "ops/sample_score.h"

namespace lockstep::model {
namespace {

bool NormalisesAcrossSamplesOnly(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    if (!std::holds_alternative<ops::BatchNorm>(node.op)) return false;
    const ops::TensorType& x = graph.type(node.inputs[0]);
    return x.rows() == x[0];
  });
}

// Puts values in the shard's result. Those that are views of one buffer cannot all lie there.
class ResultPlacer {
 public:
  explicit ResultPlacer(Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes()) {
      if (graph.IsView(node)) viewed_[node.outputs[0]] = BufferOf(node.inputs[0]);
    }
  }

  void Put(Value value, ops::DType dtype, int64_t offset) {
    const ops::TensorType type = graph_.type(value);
    if (!taken_.insert(BufferOf(value)).second ||
        graph_.place(BufferOf(value)).space != Space::kArena || type.dtype != dtype) {
      // A factor makes it a copy, whatever the types.
      const Value one = graph_.Apply(ops::Constant::Filled({1}, 1), {}).value()[0];
      value = graph_.Apply(ops::Cast{dtype}, {value, one}).value()[0];
    }
    graph_.SetPlace(value, {Space::kResult, offset});
  }

 private:
  Value BufferOf(Value value) const { return viewed_.contains(value) ? viewed_.at(value) : value; }

  Graph& graph_;
  std::map<Value, Value> viewed_;
  std::set<Value> taken_;
};

}  // namespace

absl::StatusOr<Model> Model::Create(const v1::JobSpec& spec, const ops::Shape& sample,
                                    int64_t data_classes,
                                    std::shared_ptr<const Imported> imported) {
  Model model;
  const v1::ModelSpec& given = spec.model();
  if (given.has_onnx()) {
    if (!imported) return BadInput("model.onnx: the job's weights came without the model");
    model.field_ = "model.onnx";
    model.architecture_ = [imported](const Tensor& images) {
      return Within("model.onnx", [&] { return imported->Build(images); });
    };
    model.imported_ = std::move(imported);
  } else if (given.has_arch()) {
    const zoo::Entry& entry = zoo::Find(given.arch());
    model.field_ = "model.arch";
    model.head_ = entry.head;
    model.architecture_ = [&entry, classes = given.has_classes() ? given.classes() : data_classes](
                              const Tensor& images) {
      return Within("model.arch",
                    [&] { return entry.build(Module(*images.network), images, classes); });
    };
  } else {
    model.field_ = "model.layers";
    model.architecture_ = std::bind_front(AddLayers, given);
  }
  model.frozen_ = given.freeze();
  model.has_targets_ = job::HasSoftTargets(spec);
  model.sample_ = sample;
  model.precision_ = job::PrecisionOf(spec);
  model.label_smoothing_ = static_cast<float>(spec.loss().label_smoothing());

  const int64_t largest_shard =
      std::min(spec.shard_size(), std::max(spec.batch_size(), spec.eval().batch_size()));
  ASSIGN_OR_RETURN(const Forward forward, model.BuildForward(Mode::kTrain, largest_shard));
  if (std::min(spec.shard_size(), spec.batch_size()) == 1 &&
      NormalisesAcrossSamplesOnly(forward.graph)) {
    return BadInput(spec.shard_size() == 1 ? "shard_size" : "batch_size",
                    ": is 1, so a batch_norm would have one value a channel, and learn nothing");
  }
  model.classes_ = forward.graph.type(forward.logits)[1];
  model.fixed_ = forward.fixed;
  model.LayOut(forward);
  RETURN_IF_ERROR(At("model.freeze", CheckPatterns(model.frozen_, model.tensors_)));
  if (model.parameter_count() == 0) {
    return BadInput(model.frozen_.empty() ? model.field_ + ": has" : "model.freeze: leaves",
                    " no weights to train");
  }
  RETURN_IF_ERROR(model.FormRuns(spec.optimizer()));
  return model;
}

void Model::LayOut(const Forward& forward) {
  constexpr int64_t kAligned = ops::kAlignment / 4;
  for (const Network::Declared& entry : forward.declared) {
    StateTensor& tensor = tensors_.emplace_back(entry.tensor);
    // As in PyTorch, what has no part in the loss is left alone, even by weight decay.
    if (entry.value && forward.needed[*entry.value] && (tensor.trained || entry.change)) continue;
    tensor.frozen = true;
    tensor.trained = tensor.packed = false;
  }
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
  state_floats_ = offset;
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

absl::StatusOr<Model::Forward> Model::BuildForward(Mode mode, int64_t samples,
                                                   Transcript* transcript) const try {
  using Packet = ops::PacketLayout;
  Forward forward;
  Graph& graph = forward.graph;
  forward.shard_info = graph.Input({{ops::kShardInfoWords}, ops::DType::kI32},
                                   {Space::kPacket, Packet::kInfoOffset});
  forward.labels =
      graph.Input({{samples}, ops::DType::kI32}, {Space::kPacket, Packet::kLabelsOffset});
  const Shape shape = {samples, sample_[0], sample_[1], sample_[2]};
  const Value pixels =
      graph.Input({shape}, {Space::kPacket, Packet{samples, sample_floats()}.images_offset()});

  Network network(graph,
                  {mode, samples, forward.shard_info, frozen_, precision_, tensors_, transcript});
  const Tensor images = Within(field_, [&] {
    return network.Noting({{"Input"}}, [&] {
      return Permute(network.Wrap(network.Cast(pixels, network.dtype()), shape), {0, 3, 1, 2});
    });
  });
  const Tensor logits = architecture_(images);
  // A flattened image is the mark of a forgotten last layer.
  const bool flattened =
      field_ == "model.layers" && logits.rank() == 2 && logits.layout != Layout(logits.elements());
  Require(logits.rank() == 2 && !flattened, field_,
          ": must end in one score for each class, but ends in an image; finish with flatten and "
          "linear");
  if (transcript != nullptr) transcript->output = logits.step;
  const Value scores = network.Plain(logits, logits.shape);
  graph.Enter({"loss"});
  forward.logits = network.Cast(scores, ops::DType::kF32);
  forward.auxiliaries = network.auxiliaries();
  forward.declared = network.declared();
  forward.fixed = network.fixed();

  std::vector<Value> roots = {forward.logits};
  for (const Network::Auxiliary& head : forward.auxiliaries) roots.push_back(head.logits);
  // At first the statistics are left out, to find those that no loss depends on.
  for (const Network::Declared& entry : forward.declared) {
    if (entry.change && entry.is_settled) roots.push_back(*entry.change);
  }
  forward.needed = RemoveDeadNodes(graph, roots);
  return forward;
} catch (const Misfit& misfit) {
  return BadInput(misfit.what());
}

absl::StatusOr<Transcript> Model::Transcribe(int64_t samples) const {
  Transcript transcript;
  RETURN_IF_ERROR(BuildForward(Mode::kEvaluate, samples, &transcript).status());
  return transcript;
}

absl::Status Model::AddBackward(Forward& forward) const {
  Graph& graph = forward.graph;
  const ops::RowLayout result = ops::ContributionLayout(segments_);
  std::vector<Network::Auxiliary> heads = forward.auxiliaries;
  heads.insert(heads.begin(), {forward.logits, 1});
  std::map<Value, Value> seeds;
  for (const auto [logits, weight] : heads) {
    std::vector<Value> inputs = {logits, forward.labels, forward.shard_info};
    if (const ops::TensorType type = graph.type(logits); has_targets_) {
      inputs.push_back(
          graph.Input(type, {Space::kPacket, Packet(Mode::kTrain, type[0]).targets_offset()}));
    }
    ASSIGN_OR_RETURN(const std::vector<Value> loss,
                     graph.Apply(ops::CrossEntropy{label_smoothing_}, inputs));
    if (seeds.empty()) graph.SetPlace(loss[0], {Space::kResult, result.OffsetOf(figures_offset())});
    Value& seed = seeds[logits] = loss[1];
    if (weight != 1)
      seed = graph.Apply(ops::Unary{{}, {ops::Function::Kind::kAffine, weight}}, {seed}).value()[0];
    if (!precision_.scales_loss) continue;
    const Value scale =
        graph.Input({{1}}, {Space::kState, state_layout().OffsetOf(scaler_offset())});
    seed = graph.Apply(ops::Cast{ops::DType::kF32}, {seed, scale}).value()[0];
  }

  std::vector<Value> weights;
  for (const Network::Declared& entry : forward.declared) {
    if (entry.tensor.trained && entry.value) weights.push_back(*entry.value);
  }
  const std::map<Value, Value> gradients = Differentiate(graph, seeds, weights);
  ResultPlacer placer(graph);
  for (const Network::Declared& entry : forward.declared) {
    const StateTensor& tensor = entry.tensor;
    if (tensor.frozen) continue;
    std::optional<Value> share = entry.change;
    if (entry.value && gradients.contains(*entry.value)) share = gradients.at(*entry.value);
    // It reaches the loss only through a comparison.
    if (!share) share = graph.Apply(ops::Constant::Filled(tensor.shape, 0), {}).value()[0];
    placer.Put(*share, tensor.packed ? ops::DType::kScaledE4M3 : ops::DType::kF32,
               result.OffsetOf(tensor.offset));
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Model::BuildGraph(Mode mode, int64_t samples) const {
  ASSIGN_OR_RETURN(Forward forward, BuildForward(mode, samples));
  Graph& graph = forward.graph;
  const ops::RowLayout state = state_layout();
  for (const Network::Declared& entry : forward.declared) {
    if (!entry.value) continue;
    if (!entry.is_settled) return BadInput(field_, ": only evaluation uses ", entry.tensor.name);
    const int64_t index = entry.tensor.offset;
    const bool reads_copy = entry.tensor.packed && state.has_copy;
    graph.SetPlace(*entry.value,
                   {Space::kState, reads_copy ? state.CopyOffsetOf(index) : state.OffsetOf(index)});
  }

  SinkReluBelowPooling(graph);
  if (mode == Mode::kTrain) {
    FuseActivations(graph);
    RETURN_IF_ERROR(AddBackward(forward));
  } else {
    ASSIGN_OR_RETURN(const std::vector<Value> scores,
                     graph.Apply(ops::Score{label_smoothing_}, {forward.logits, forward.labels}));
    graph.SetPlace(scores[0], {Space::kResult, 0});
    ResultPlacer(graph).Put(forward.logits, ops::DType::kF32, LogitsOffset(samples));
  }
  FoldSpreads(graph);
  RemoveDeadNodes(graph);
  FuseRelu(graph);
  MarkSparseGradients(graph);
  return std::move(graph);
}

}  // namespace lockstep::model
