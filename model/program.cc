#include "model/program.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/differentiate.h"
#include "graph/passes.h"
#include "job/recipe.h"
#include "job/sharing.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/broadcast.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/strided_copy.h"

namespace lockstep::model {
namespace {

using graph::Node;

bool NormalisesAcrossSamplesOnly(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    if (!node.op.Is<ops::BatchNorm>()) return false;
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

// A broadcast, since a constant would take that much memory as soon as the graph is built.
Value AddZeros(Graph& graph, int64_t count) {
  const Value zero = graph.Apply(ops::Constant::Filled({1}, 0), {}).value()[0];
  return count == 1 ? zero : graph.Apply(ops::Broadcast{{count}}, {zero}).value()[0];
}

// The graph must be complete.
void Simplify(Graph& graph) {
  graph::FoldBroadcasts(graph);
  graph::DropUnreadGradients(graph, graph::RemoveDeadNodes(graph));
  graph::FuseRelu(graph);
  graph::MarkSparseGradients(graph);
}

}  // namespace

absl::StatusOr<Program> Program::Create(const v1::JobSpec& spec, Source source) try {
  Program program;
  program.source_ = std::move(source);
  program.frozen_ = spec.model().freeze();
  if (spec.model().has_lora()) program.lora_ = spec.model().lora();
  const std::string why = program.imported() ? program.imported()->whole_batch_because() : "";
  if (!why.empty() && spec.shard_size() < std::max(spec.batch_size(), spec.eval().batch_size()))
    return BadInput("shard_size: must hold the whole batch, in evaluation too, since ", why);
  program.DiscoverState(spec);
  RETURN_IF_ERROR(At("model.freeze", CheckPatterns(program.frozen_, program.tensors())));
  if (program.parameter_count() == 0) {
    return BadInput(
        program.frozen_.empty() ? program.source_.field + ": has" : "model.freeze: leaves",
        " no weights to train");
  }
  RETURN_IF_ERROR(program.FormRuns(spec.optimizer()));
  return program;
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

void Program::DiscoverState(const v1::JobSpec& spec) {
  const ops::Precision precision = job::PrecisionOf(spec);
  const int64_t largest_shard =
      std::min(spec.shard_size(), std::max(spec.batch_size(), spec.eval().batch_size()));
  Graph graph;
  Network::Options options = OptionsFor(Mode::kTrain, task().ExampleShard(largest_shard));
  options.precision = precision;
  Network network(graph, std::move(options));
  const Task::Results results = task().Build(network);
  if (lora_) {
    const absl::Status targets = CheckTargets(*lora_, network.adaptable());
    Require(targets.ok(), "model.lora.targets: ", targets.message());
  }
  // At first the statistics are left out, to find those that no loss depends on.
  std::vector<Value> roots;
  roots.reserve(results.seeds.size());
  for (const auto [value, seed] : results.seeds) roots.push_back(value);
  const std::vector<bool> needed = graph::RemoveDeadNodes(graph, roots);
  Require(std::min(spec.shard_size(), spec.batch_size()) > 1 || !NormalisesAcrossSamplesOnly(graph),
          spec.shard_size() == 1 ? "shard_size" : "batch_size",
          ": is 1, so a batch_norm would have one value a channel, and learn nothing");

  std::vector<StateTensor> tensors;
  for (const Network::Declared& entry : network.declared()) {
    StateTensor& tensor = tensors.emplace_back(entry.tensor);
    if (tensor.name == network.last_matrix()) tensor.rows = 0;
    tensor.first_read = entry.value.value_or(0);
    // As in PyTorch, what has no part in the loss is left alone, even by weight decay.
    const bool is_read =
        entry.value && (needed[*entry.value] || std::ranges::count(roots, *entry.value) > 0);
    if (is_read && (tensor.trained || entry.change)) continue;
    tensor.frozen = true;
    tensor.trained = tensor.packed = false;
  }
  int64_t trained = 0;
  for (const StateTensor& tensor : tensors)
    trained += tensor.trained ? ops::Elements(tensor.shape) : 0;
  static_cast<StateLayout&>(*this) = {std::move(tensors), 1 + std::ssize(task().metric_names()),
                                      precision, job::AddsInAChain(spec, trained)};
  fixed_ = network.fixed();
  schema_ = network.schema();
  output_width_ = results.outputs ? graph.type(*results.outputs)[1] : results.head_width;
  row_width_ = results.outputs ? output_width_ : results.row_width;
}

Program::EvalLayout Program::EvalLayoutFor(int64_t samples) const {
  const int64_t rows = row_width_ > 0 ? samples : 1;
  const int64_t columns = 2 * (1 + std::ssize(task().metric_names()));
  const int64_t offset = RoundUp(rows * columns * 4, ops::kAlignment);
  return {rows, columns, offset, offset + RoundUp(samples * row_width_ * 4, ops::kAlignment)};
}

Network::Options Program::OptionsFor(Mode mode, const ops::ShardShape& shard) const {
  return {mode, shard, frozen_, precision(), tensors(), nullptr, lora_ ? &*lora_ : nullptr};
}

void Program::PlaceState(const Network& network, Graph& graph) const {
  const ops::FlatLayout state = state_layout();
  for (const Network::Declared& entry : network.declared()) {
    if (!entry.value) continue;
    Require(entry.is_settled, source_.field, ": only evaluation uses ", entry.tensor.name);
    if (entry.tensor.in_base) {
      const auto own = std::ranges::find(tensors(), entry.tensor.offset, &StateTensor::offset);
      graph.SetPlace(*entry.value, {Space::kBase, own - tensors().begin()});
      continue;
    }
    const int64_t index = entry.tensor.offset;
    const bool reads_copy = entry.tensor.packed && state.has_copy;
    graph.SetPlace(*entry.value,
                   {Space::kState, reads_copy ? state.CopyOffsetOf(index) : state.OffsetOf(index)});
  }
}

void Program::AddBackward(const Network& network, Task::Results results, Graph& graph) const {
  if (precision().scales_loss) {
    const Value scale =
        graph.Input({{1}}, {Space::kState, state_layout().OffsetOf(scaler_offset())});
    for (auto& [value, seed] : results.seeds)
      seed = graph.Apply(ops::Cast{ops::DType::kF32}, {seed, scale}).value()[0];
  }
  std::vector<Value> weights;
  for (const Network::Declared& entry : network.declared()) {
    if (entry.tensor.trained && entry.value) weights.push_back(*entry.value);
  }
  const std::map<Value, Value> gradients = graph::Differentiate(graph, results.seeds, weights);
  const ops::FlatLayout result = ops::ContributionLayout(segments());
  ResultPlacer placer(graph);
  placer.Put(results.metrics, ops::DType::kF32, result.OffsetOf(metrics_offset()));
  for (const Network::Declared& entry : network.declared()) {
    const StateTensor& tensor = entry.tensor;
    if (tensor.frozen) continue;
    std::optional<Value> share = entry.change;
    if (entry.value && gradients.contains(*entry.value)) share = gradients.at(*entry.value);
    // It reaches the loss only through a comparison.
    if (!share) share = AddZeros(graph, ops::Elements(tensor.shape));
    placer.Put(*share, tensor.packed ? ops::DType::kScaledE4M3 : ops::DType::kF32,
               result.OffsetOf(tensor.offset));
  }
}

absl::StatusOr<Graph> Program::BuildGraph(Mode mode, const ops::ShardShape& shard) const try {
  Graph graph;
  Network network(graph, OptionsFor(mode, shard));
  const Task::Results results = task().Build(network);
  std::vector<Value> roots = {results.metrics, results.outputs.value_or(results.metrics)};
  for (const auto [value, seed] : results.seeds) roots.insert(roots.end(), {value, seed});
  for (const Network::Declared& entry : network.declared()) {
    if (entry.change) roots.push_back(*entry.change);
  }
  graph::RemoveDeadNodes(graph, roots);
  PlaceState(network, graph);
  graph::SinkReluBelowPooling(graph);
  if (mode == Mode::kTrain) {
    graph::FuseActivations(graph);
    AddBackward(network, results, graph);
  } else {
    ResultPlacer placer(graph);
    placer.Put(results.metrics, ops::DType::kF32, 0);
    if (results.outputs)
      placer.Put(*results.outputs, ops::DType::kF32, EvalLayoutFor(shard.samples).outputs_offset);
  }
  Simplify(graph);
  return graph;
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

absl::StatusOr<Program::FirstPass> Program::BuildFirstPass(Mode mode,
                                                           const ops::ShardShape& shard) const try {
  FirstPass pass;
  Network network(pass.graph, OptionsFor(mode, shard));
  const auto [sums, rows] = task().BuildFirstPass(network);
  PlaceState(network, pass.graph);
  ResultPlacer placer(pass.graph);
  if (sums) {
    pass.sums = pass.graph.type(*sums).elements();
    placer.Put(*sums, ops::DType::kF32, 0);
  }
  if (rows) {
    pass.row_width = pass.graph.type(*rows)[1];
    placer.Put(*rows, ops::DType::kF32, FirstPass::RowsOffset(pass.sums));
  }
  Simplify(pass.graph);
  return pass;
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

absl::StatusOr<Program::Decoding> Program::BuildDecoding(int32_t tokens, int64_t cache_tokens) const
    try {
  Decoding decoding;
  Network::Options options = OptionsFor(Mode::kEvaluate, {.lengths = {tokens, tokens}});
  options.cache_tokens = cache_tokens;
  // Each token reads every weight once, so rounding them first would only cost time.
  if (!options.precision.fp8) options.precision.activations = ops::DType::kF32;
  Network network(decoding.graph, std::move(options));
  const Value logits = task().BuildNextLogits(network);
  PlaceState(network, decoding.graph);
  decoding.cache_bytes = network.cache_bytes();
  decoding.row_bytes = network.cache_row_bytes();
  decoding.vocabulary = decoding.graph.type(logits)[1];
  ResultPlacer(decoding.graph).Put(logits, ops::DType::kF32, decoding.cache_bytes);
  Simplify(decoding.graph);
  return decoding;
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

absl::StatusOr<ExportTrace> Program::TraceForExport(int64_t samples) const try {
  ExportTrace trace;
  Graph graph;
  Network::Options options = OptionsFor(Mode::kEvaluate, {samples});
  options.export_trace = &trace;
  Network network(graph, std::move(options));
  task().Build(network);
  return trace;
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

}  // namespace lockstep::model
