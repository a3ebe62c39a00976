#include "model/captured/interpreter.h"

#include <algorithm>
#include <cstdint>

#include "base/text.h"
#include "model/captured/operators.h"

namespace lockstep::model::captured {
namespace {

int64_t ValueOf(const v1::SizeExpression& size, const ops::ShardShape& shard,
                const std::vector<int64_t>& earlier) {
  const auto left = [&] { return Item(earlier, size.left()); };
  const auto right = [&] { return Item(earlier, size.right()); };
  switch (size.kind()) {
    case v1::SizeExpression::KIND_SHARD_SAMPLES:
      return shard.samples;
    case v1::SizeExpression::KIND_BATCH_SAMPLES:
      return shard.batch_samples;
    case v1::SizeExpression::KIND_LENGTH:
      return Item(shard.lengths, size.number());
    case v1::SizeExpression::KIND_ADD:
      return left() + right();
    case v1::SizeExpression::KIND_MULTIPLY: {
      int64_t product = 0;
      return __builtin_mul_overflow(left(), right(), &product) ? INT64_MAX : product;
    }
    case v1::SizeExpression::KIND_FLOOR_DIVIDE:
      Require(right() > 0, "divides a size by ", right());
      return (left() - (left() < 0 ? right() - 1 : 0)) / right();
    case v1::SizeExpression::KIND_MAXIMUM:
      return std::max(left(), right());
    case v1::SizeExpression::KIND_MINIMUM:
      return std::min(left(), right());
    default:
      return size.number();
  }
}

std::vector<int64_t> SizesOf(const v1::CapturedGraph& graph, const ops::ShardShape& shard) {
  constexpr int64_t kLargest = int64_t{1} << 53;
  std::vector<int64_t> sizes;
  for (const v1::SizeExpression& size : graph.sizes()) {
    const int64_t value = ValueOf(size, shard, sizes);
    Require(-kLargest < value && value < kLargest, "has a size of ", value);
    sizes.push_back(value);
  }
  return sizes;
}

}  // namespace

Shape CheckedShape(Shape shape) {
  Require(shape.size() <= 16 && std::ranges::all_of(shape, [](int64_t size) { return size > 0; }) &&
              ops::Elements(shape) <= INT32_MAX,
          "cannot have a tensor of ", ops::ToString(shape).substr(0, 200));
  return shape;
}

std::vector<Tensor> Interpret(const Sources& sources, const v1::CapturedGraph& graph,
                              const std::vector<int>& wanted) {
  const std::vector<int64_t> sizes = SizesOf(graph, sources.shard);
  std::vector<bool> needed(graph.nodes_size());
  const auto need = [&](int node, int before) {
    Require(0 <= node && node < before, "has a node that reads one that does not come before it");
    needed[node] = true;
  };
  for (const int node : wanted) need(node, graph.nodes_size());
  for (int i = graph.nodes_size() - 1; i >= 0; --i) {
    if (!needed[i]) continue;
    for (const int input : graph.nodes(i).inputs()) need(input, i);
  }

  std::vector<Tensor> values(graph.nodes_size());
  uint32_t streams = 0;
  for (int i = 0; i < graph.nodes_size(); ++i) {
    const v1::CapturedNode& node = graph.nodes(i);
    // Both passes over a shard must draw the same numbers, whichever nodes they leave out.
    sources.network.SeekRandomStream(streams);
    if (node.op() == "uniform" || node.op() == "dropout" || node.op() == "attention") ++streams;
    if (!needed[i]) continue;
    Call call = {sources, {}, {}, {node.numbers().begin(), node.numbers().end()}};
    for (const int input : node.inputs()) call.inputs.push_back(values[input]);
    for (const int size : node.integers()) call.integers.push_back(Item(sizes, size));
    const std::string layer = Printable(node.layer().substr(0, 200));
    sources.network.Enter(layer);
    values[i] =
        Within(absl::StrCat(Printable(node.op().substr(0, 40)), layer.empty() ? "" : " of ", layer),
               [&] { return Run(node.op(), call); });
    CheckedShape(values[i].shape);
  }
  std::vector<Tensor> results;
  results.reserve(wanted.size());
  for (const int node : wanted) results.push_back(values[node]);
  return results;
}

}  // namespace lockstep::model::captured
