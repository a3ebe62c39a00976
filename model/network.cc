#include "model/network.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "base/random.h"
#include "base/text.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/strided_copy.h"

namespace lockstep::model {
namespace {

// Kernels index within a tensor with 32 bits.
void CheckSize(std::string_view what, const Shape& shape) {
  constexpr int64_t kMaxElements = std::numeric_limits<int32_t>::max();
  if (ops::Elements(shape) > 0 && ops::Elements(shape) <= kMaxElements) return;
  throw ShapeError(what, " would be ", ops::ToString(shape), ", but a tensor can have from 1 to ",
                   Count(kMaxElements, "element"));
}

}  // namespace

Network::Network(Graph& graph, Options options)
    : graph_(graph),
      options_(std::move(options)),
      dtype_(options_.precision.activations),
      shard_info_(graph.Input({{ops::kShardInfoWords}, ops::DType::kI32},
                              {Space::kMicrobatch, ops::MicrobatchLayout::kInfoOffset})) {
  for (const StateTensor& tensor : options_.settled) settled_[tensor.name] = &tensor;
}

void Network::Enter(const std::string& name) {
  layer_ = name;
  graph_.Enter({name});
}

Value Network::Input(ops::Field field) {
  const size_t index = schema_.size();
  schema_.push_back(std::move(field));
  const ops::MicrobatchLayout layout = {schema_, options_.shard};
  CheckSize("a shard's input", layout.TypeOf(index).shape);
  return graph_.Input(layout.TypeOf(index), {Space::kMicrobatch, layout.OffsetOf(index)});
}

Value Network::BatchInput(const Shape& shape, int64_t offset) {
  return graph_.Input({shape}, {Space::kBatch, offset});
}

Value Network::Cached(Value rows) {
  ops::TensorType all = type(rows);
  cache_row_bytes_ = all.bytes() / all[0];
  all.shape[0] = options_.cache_tokens;
  const int64_t offset = cache_bytes_;
  cache_bytes_ += RoundUp(all.bytes(), ops::kAlignment);
  graph_.SetPlace(rows, {Space::kResult, offset});
  return graph_.Input(all, {Space::kBatch, offset});
}

bool Network::IsWhole(const Tensor& x) const {
  return x.is_declared && x.layout.IsPermutationOf(ops::Elements(declared_[x.source].tensor.shape));
}

void Network::MarkAsMatrix(const Tensor& weight) {
  if (!IsWhole(weight)) return;
  Declared& entry = DeclarationOf(weight);
  last_matrix_ = entry.tensor.name;
  const bool is_vector = weight[0] == 1 || weight[0] == weight.elements();
  if (!entry.is_settled && !entry.value && !is_vector && !entry.tensor.in_head)
    entry.tensor.rows = weight[0];
}

std::optional<std::pair<Tensor, Tensor>> Network::AdapterFor(const Tensor& weight) {
  if (options_.lora == nullptr || !IsWhole(weight)) return std::nullopt;
  const StateTensor own = DeclarationOf(weight).tensor;
  if (own.in_head || own.may_be_new) return std::nullopt;
  adaptable_.push_back(own.name);
  if (!IsTarget(*options_.lora, own.name)) return std::nullopt;
  const int64_t rank = options_.lora->r();
  const Tensor down = Declare(StateTensor{.name = DownName(own.name),
                                          .shape = {rank, weight[1]},
                                          .spread = 1 / std::sqrt(static_cast<float>(weight[1])),
                                          .may_be_new = true});
  return {{down, Declare(StateTensor{
                     .name = UpName(own.name), .shape = {weight[0], rank}, .may_be_new = true})}};
}

Tensor Network::Declare(StateTensor tensor) {
  if (const auto known = by_name_.find(tensor.name); known != by_name_.end()) return known->second;
  CheckSize("its weight", tensor.shape);
  const auto settled = settled_.find(tensor.name);
  const Layout plain(ops::Elements(tensor.shape));
  tensor.in_base = options_.lora != nullptr && !tensor.in_head && !tensor.may_be_new;
  tensor.frozen |= tensor.in_base || Matches(options_.frozen, tensor);
  tensor.trained &= !tensor.frozen;
  tensor.order = plain;
  declared_.push_back(settled == settled_.end() ? Declared{tensor}
                                                : Declared{*settled->second, true});
  return by_name_[tensor.name] = Traced({{"Declared", {}, {{"name", tensor.name}}}}, [&] {
           return Tensor{this, tensor.shape, plain, static_cast<int>(declared_.size()) - 1, true};
         });
}

Tensor Network::Constant(const Shape& shape, std::vector<float> values) {
  const auto shared = std::make_shared<std::vector<float>>(std::move(values));
  return Traced(
      {{"Constant",
        {},
        {{"shape", shape}, {"values", options_.export_trace ? *shared : std::vector<float>()}}}},
      [&] { return Wrap(Apply(ops::Constant{shape, shared}, {})[0], shape); });
}

void Network::ReserveConstants(int64_t elements) {
  constexpr int64_t kMaxConstantElements = 1 << 27;
  if (elements > kMaxConstantElements - constant_elements_) {
    throw ShapeError("the model's constants and index tables would have over ",
                     Count(kMaxConstantElements, "element"));
  }
  constant_elements_ += elements;
}

void Network::AddAuxiliary(const Tensor& logits, float weight) {
  auxiliaries_.push_back({Cast(Plain(logits, logits.shape), ops::DType::kF32), weight});
}

uint32_t Network::NextRandomStream() { return StreamId(Purpose::kDropout, random_streams_++); }

Tensor Network::Wrap(Value value, Shape shape) {
  return {this, std::move(shape), Layout(type(value).elements()), value};
}

Value Network::Stored(const Tensor& x, const Shape& shape, bool packs) {
  Declared& entry = DeclarationOf(x);
  StateTensor& tensor = entry.tensor;
  if (entry.value) return *entry.value;
  if (!entry.is_settled && IsWhole(x)) {
    tensor.order = x.layout;
    tensor.packed = packs && tensor.trained;
  }
  const ops::Precision& precision = options_.precision;
  const ops::DType packed =
      precision.fp8_copy ? ops::DType::kScaledE4M3 : precision.packing.weights;
  const bool as_wanted = tensor.order == x.layout && !shape.empty();
  return entry.value.emplace(graph_.Input({as_wanted ? shape : Shape{ops::Elements(tensor.shape)},
                                           tensor.packed ? packed : ops::DType::kF32}));
}

std::optional<Value> Network::ForFp8(const Tensor& weight, const Shape& shape) {
  if (!options_.precision.fp8 || !weight.is_declared) return std::nullopt;
  const Value stored = Stored(weight, shape, /*packs=*/true);
  const StateTensor& tensor = DeclarationOf(weight).tensor;
  if (tensor.order != weight.layout || (tensor.trained && !tensor.packed)) return std::nullopt;
  return Reshaped(stored, shape);
}

Value Network::Plain(const Tensor& x, const Shape& shape, ops::DType dtype) {
  Value value = Cast(x.is_declared ? Stored(x, shape, /*packs=*/false) : x.source, dtype);
  const Shape whole = {type(value).elements()};
  const Layout order = x.is_declared ? DeclarationOf(x).tensor.order : Layout(whole[0]);
  if (x.layout == order) return Reshaped(value, shape);
  if (order != Layout(whole[0])) {
    ops::Loops back = order.Gathering();
    for (ops::Loop& loop : back) std::swap(loop.first, loop.second);
    value = Apply(ops::StridedCopy{whole, {{.loops = back}}}, {value})[0];
  }
  const std::pair view(value, x.layout);
  if (const auto copy = copies_.find(view); copy != copies_.end())
    return Reshaped(copy->second, shape);
  const ops::StridedCopy gather = {shape.empty() ? Shape{x.elements()} : shape,
                                   {{.from = x.layout.offset(), .loops = x.layout.Gathering()}}};
  return copies_[view] = Apply(gather, {value})[0];
}

Value Network::Reshaped(Value x, const Shape& shape) {
  return shape.empty() || type(x).shape == shape ? x : Apply(ops::Reshape{shape}, {x})[0];
}

Value Network::Cast(Value x, ops::DType dtype) {
  return type(x).dtype == dtype ? x : Apply(ops::Cast{dtype}, {x})[0];
}

std::vector<Value> Network::Apply(ops::Op op, std::vector<Value> inputs) {
  constexpr size_t kMaxNodes = 100'000;
  Require(graph_.nodes().size() < kMaxNodes, "takes over ", kMaxNodes, " operations");
  if (!inputs.empty()) CheckSize("a shard's input", type(inputs[0]).shape);
  absl::StatusOr<std::vector<Value>> outputs = graph_.Apply(std::move(op), std::move(inputs));
  Require(outputs.ok(), outputs.status().message());
  CheckSize("a shard's output", type((*outputs)[0]).shape);
  return *std::move(outputs);
}

Tensor Network::Traced(std::vector<TraceNode> steps, absl::FunctionRef<Tensor()> body) {
  ++trace_depth_;
  Tensor result = body();
  if (--trace_depth_ > 0 || options_.export_trace == nullptr) return result;
  std::vector<TraceNode>& all = options_.export_trace->steps;
  for (TraceNode& step : steps) {
    result.step = static_cast<int>(all.size());
    std::ranges::replace(step.inputs, TraceNode::Operand(TraceNode::kPrevious),
                         TraceNode::Operand(result.step - 1));
    step.layer = layer_;
    all.push_back(std::move(step));
  }
  return result;
}

}  // namespace lockstep::model
