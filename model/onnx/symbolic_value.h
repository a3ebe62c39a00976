#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "model/functional.h"
#include "model/onnx/program.h"

// A file's graph is run as if for one sample, with the shard's samples along a hidden first axis.
// So a batch size that is written into the file, even into its reshapes, does not matter. Whatever
// does not depend on the input or on a weight is worked out here and now.
namespace lockstep::model::onnx {

// Where the file's own batch lies in a tensor: within `axis`, under `outer` of something else.
struct BatchPlace {
  bool operator==(const BatchPlace&) const = default;

  // Negative, from the end, so that broadcasting keeps it. 0 for a batch of one, which is nowhere.
  int axis = 0;
  int64_t outer = 1;
};

struct SymbolicValue {
  int rank() const { return static_cast<int>(shape.size()); }
  bool is_constant() const { return values != nullptr; }
  bool is_scalar() const { return is_constant() && values->size() == 1; }

  // As the file sees it.
  Shape shape;
  bool integer = false;
  // Either these, or a tensor of any shape with the same elements for each sample.
  std::shared_ptr<const std::vector<double>> values;
  Tensor tensor;
  // Only if it differs from sample to sample.
  std::optional<BatchPlace> batch;
};

// Operations on symbolic values, with constant folding. Axes count from 0. Anything may throw a
// ShapeError.
class SymbolicOps {
 public:
  SymbolicOps(Network& network, int64_t file_batch) : network_(network), file_batch_(file_batch) {}

  Network& network() const { return network_; }

  SymbolicValue Constant(Shape shape, bool integer, const std::function<double(int64_t)>& element);
  SymbolicValue Scalar(double value) {
    return Constant({}, false, [=](int64_t) { return value; });
  }
  // `tensor` has each sample's share of `shape`, whose first axis is the file's batch.
  SymbolicValue Batched(const Tensor& tensor, const Shape& shape) const;

  SymbolicValue Reshape(const SymbolicValue& x, const Shape& shape) const;
  SymbolicValue Permute(const SymbolicValue& x, const Axes& axes);
  SymbolicValue Transpose(const SymbolicValue& x);
  SymbolicValue Slice(const SymbolicValue& x, int axis, int64_t start, int64_t count,
                      int64_t step = 1);
  SymbolicValue Take(const SymbolicValue& x, int axis, const std::vector<int64_t>& indices);
  SymbolicValue Concat(const std::vector<SymbolicValue>& parts, int axis);
  SymbolicValue Pad(const SymbolicValue& x, const Shape& before, const Shape& after, double value);
  SymbolicValue Expand(const SymbolicValue& x, const Shape& shape);
  SymbolicValue Apply(Function function, const SymbolicValue& x);
  SymbolicValue Combine(Arithmetic kind, const SymbolicValue& a, const SymbolicValue& b);
  // Both must be constants.
  SymbolicValue Fold(const SymbolicValue& a, const SymbolicValue& b, bool integer,
                     const std::function<double(double, double)>& function);
  SymbolicValue MatMul(const SymbolicValue& a, const SymbolicValue& b);

  // Calls body(tensor, shift), in which x's axis i is axis i + shift. It may work along `axes`, and
  // change their sizes.
  SymbolicValue Along(const SymbolicValue& x, const Axes& axes,
                      const std::function<Tensor(const Tensor&, int)>& body);
  // The same for a layer, whose first axis is x's and the samples' in one.
  SymbolicValue AsBatch(const SymbolicValue& x, const std::function<Tensor(const Tensor&)>& body);
  // For a weight, which must be the same for all samples.
  Tensor Shared(const SymbolicValue& x);
  // One sample's shape.
  Shape SampleShape(const SymbolicValue& x) const;

 private:
  void RequireNotBatchAxis(const SymbolicValue& x, int axis) const;
  // With this rank. The samples are the first axis if `merged`, and otherwise come before it.
  Tensor AsTensor(const SymbolicValue& x, int rank, bool merged);
  // Cuts what was made for the file's whole batch down to one sample's.
  SymbolicValue ForOneSample(const SymbolicValue& x, const std::optional<BatchPlace>& batch);
  SymbolicValue Gathered(const SymbolicValue& x, Shape shape, const Layout& layout);
  std::optional<SymbolicValue> WithScalar(Arithmetic kind, const SymbolicValue& a,
                                          const SymbolicValue& b);

  Network& network_;
  int64_t file_batch_;
  int64_t folded_ = 0;
};

}  // namespace lockstep::model::onnx
