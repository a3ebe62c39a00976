#include "model/functional/arrangement.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace lockstep::model {

Arrangement::Arrangement(const Tensor& x, Axes axes) : network_(*x.network) {
  const auto loops = x.layout.ByAxis(x.shape).value_or(std::vector<Layout::Factors>(x.rank()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    // An axis without a stride of its own stays behind the one before it.
    int64_t widest = parts_.empty() ? std::numeric_limits<int64_t>::max() : parts_.back().stride;
    if (!loops[axis].empty()) widest = 0;
    for (const auto [size, stride] : loops[axis]) {
      widest = std::max(widest, std::abs(stride));
      if (axes == Axes::kSplit) parts_.push_back({axis, size, std::abs(stride)});
    }
    if (axes == Axes::kWhole || loops[axis].empty()) parts_.push_back({axis, x[axis], widest});
  }
}

void Arrangement::MoveInnermost(int first, int last) {
  for (Part& part : parts_) part.innermost = first <= part.axis && part.axis <= last;
}

void Arrangement::MergeInnermost() {
  const auto both = [](const Part& a, const Part& b) { return a.innermost && b.innermost; };
  parts_.erase(std::ranges::unique(parts_, both).begin(), parts_.end());
}

std::vector<int> Arrangement::Order() const {
  std::vector<int> order(parts_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, {}, [&](int i) { return std::pair(parts_[i].innermost, -parts_[i].stride); });
  return order;
}

Shape Arrangement::Split(const Shape& shape) const {
  Shape sizes;
  sizes.reserve(parts_.size());
  for (const Part& part : parts_) {
    const bool alone = std::ranges::count(parts_, part.axis, &Part::axis) == 1;
    sizes.push_back(alone || shape[part.axis] == 1 ? shape[part.axis] : part.size);
  }
  return sizes;
}

Tensor Arrangement::Of(const Tensor& other) const {
  return Permute(Reshape(other, Split(other.shape)), Order());
}

Shape Arrangement::Of(const Shape& shape) const {
  const Shape sizes = Split(shape);
  Shape arranged;
  for (const int part : Order()) arranged.push_back(sizes[part]);
  return arranged;
}

Tensor Arrangement::Restore(Value value, const Shape& shape) const {
  const std::vector<int> order = Order();
  std::vector<int> back(order.size());
  for (int i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
  return Reshape(Permute(network_.Wrap(value, Of(shape)), back), shape);
}

Tensor Arrangement::OfInnermost(const Tensor& rows) const {
  Shape sizes = {rows[0]};
  for (const Part& part : parts_) {
    if (part.innermost) sizes.push_back(part.size);
  }
  const auto first =
      static_cast<int>(std::ranges::find(parts_, true, &Part::innermost) - parts_.begin());
  std::vector<int> order = {0};
  for (const int part : Order()) {
    if (parts_[part].innermost) order.push_back(1 + part - first);
  }
  return Permute(Reshape(rows, sizes), order);
}

int Arrangement::PositionOf(int axis) const {
  const std::vector<int> order = Order();
  return static_cast<int>(std::ranges::find(order, axis) - order.begin());
}

Tensor Strided(const Tensor& x) {
  const auto loops = x.layout.ByAxis(x.shape);
  if (loops && std::ranges::all_of(*loops, [](const auto& own) { return own.size() <= 1; }))
    return x;
  const Arrangement arrangement(x, Arrangement::Axes::kWhole);
  return arrangement.Restore(x.network->Plain(arrangement.Of(x), arrangement.Of(x.shape)), x.shape);
}

void RequireNoExport(const Network& network, std::string_view what) {
  Require(network.options().export_trace == nullptr, what, " cannot be exported to ONNX");
}

Tensor SparseMatMul(const Tensor& x, int axis, ops::SparseMatrix matrix) {
  // For the transposed matrix, which the gradient needs.
  x.network->ReserveConstants(matrix.sources + std::ssize(matrix.terms));
  const Arrangement arrangement(x, Arrangement::Axes::kWhole);
  const Tensor arranged = arrangement.Of(x);
  const int64_t outer = ops::Elements(
      {arranged.shape.begin(), arranged.shape.begin() + arrangement.PositionOf(axis)});
  const Value input = x.network->Plain(arranged, {outer, x[axis], x.elements() / outer / x[axis]});
  Shape shape = x.shape;
  shape[axis] = matrix.targets();
  return arrangement.Restore(
      x.network->Apply(ops::SparseMatMul{std::make_shared<ops::SparseMatrix>(std::move(matrix))},
                       {input})[0],
      shape);
}

}  // namespace lockstep::model
