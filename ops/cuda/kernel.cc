#include "ops/cuda/kernel.h"

#include <utility>

#include "ops/cuda/kernels/batch_norm.h"
#include "ops/cuda/kernels/convert.h"
#include "ops/cuda/kernels/elementwise.h"
#include "ops/cuda/kernels/loss.h"
#include "ops/cuda/kernels/pool.h"
#include "ops/cuda/kernels/update.h"
#include "ops/cuda/products.h"

namespace lockstep::ops::cuda {
namespace {

// Kernels count with int, and may step a little past the end of a tensor before they check.
constexpr int64_t kMaxElements = (int64_t{1} << 31) - (1 << 26);

// Visits an Op.
class Builder {
 public:
  using Built = absl::StatusOr<DeviceKernel>;

  Builder(const Signature& types, const Target& target)
      : in_(types.inputs), out_(types.outputs), target_(target) {}

  Built operator()(const Add& op) const {
    if (dtype() == in_[1].dtype && !IsScaled(dtype()))
      return Own(StartAdd, dtype(), elements(), op.relu);
    return Own(StartConversion, Conversion{elements(), dtype(), dtype(), true, in_[1].dtype});
  }
  Built operator()(const Cast& op) const {
    return Own(StartConversion, Conversion{elements(), dtype(), op.dtype});
  }
  Built operator()(const Relu& /*op*/) const { return Own(StartRelu, dtype(), elements()); }

  Built operator()(const ReluGrad& /*op*/) const {
    DeviceKernel kernel = Own(StartReluGrad, dtype(), elements());
    kernel.is_relu_grad = true;
    return kernel;
  }

  Built operator()(const Dropout& op) const {
    const DropoutRule rule = {op.stream, op.threshold(), op.scale()};
    DeviceKernel kernel = Own(StartDropout, dtype(), rule, in_[0][0], elements() / in_[0][0]);
    kernel.honours_mask = true;
    return kernel;
  }

  Built operator()(const Reshape& /*op*/) const {
    return absl::InternalError("a reshape has no kernel");
  }

  Built operator()(const Update& op) const {
    return Own(StartUpdate, op.rule, op.segments, in_[1].dtype);
  }
  Built operator()(const Unscale& op) const {
    return Own(StartUnscale, op.rule, static_cast<int>(in_[0].elements()));
  }

  Built operator()(const SquareBlocks& /*op*/) const {
    return Own(StartSquareBlocks, static_cast<int>(in_[0].elements()));
  }

  Built operator()(const Clip& op) const {
    return Own(StartClip, op.norm, static_cast<int>(in_[0].elements()));
  }

  Built operator()(const BatchNorm& op) const {
    const StatisticsRule rule = {op.epsilon, op.momentum, in_[0][0], channel_blocks().rows};
    return ByChannel(StartBatchNorm, rule, op.relu);
  }

  Built operator()(const BatchNormEval& op) const {
    return Own(StartBatchNormEval, channel_blocks(), op.epsilon, op.relu);
  }

  Built operator()(const BatchNormGrad& /*op*/) const { return ByChannel(StartBatchNormGrad); }
  Built operator()(const BiasGrad& /*op*/) const { return ByChannel(StartBiasGrad); }

  Built operator()(const MaxPool2d& op) const {
    return Own(StartMaxPool, dtype(), GeometryOf(op.window, in_[0], out_[0]), op.relu);
  }

  Built operator()(const MaxPool2dGrad& op) const {
    return Own(StartMaxPoolGrad, dtype(), GeometryOf(op.window, out_[0], in_[0]));
  }

  Built operator()(const GlobalAverage& /*op*/) const {
    return Own(StartGlobalAverage, dtype(), elements(),
               static_cast<int>(ImageExtent(in_[0]).area()), static_cast<int>(in_[0][3]));
  }

  Built operator()(const GlobalAverageGrad& op) const {
    return Own(StartGlobalAverageGrad, dtype(), elements(), static_cast<int>(op.input.area()),
               static_cast<int>(in_[0][1]));
  }

  Built operator()(const CrossEntropy& op) const {
    return Own(StartCrossEntropy, logits(op.label_smoothing));
  }

  Built operator()(const Score& op) const { return Own(StartScore, logits(op.label_smoothing)); }

  Built operator()(const Conv2d& op) const {
    return Multiply({Pass::kForward, GeometryOf(op.window, in_[0], out_[0], op.groups),
                     in_.size() == 3, op.relu});
  }

  Built operator()(const Conv2dInputGrad& op) const {
    return Multiply({Pass::kInputGrad, GeometryOf(op.window, out_[0], in_[0], op.groups)});
  }

  Built operator()(const Conv2dWeightGrad& op) const {
    return Multiply({Pass::kWeightGrad, GeometryOf(op.window, in_[1], in_[0], op.groups), op.bias});
  }

  Built operator()(const Linear& op) const {
    return Multiply({Pass::kForward, OnePixel(in_[0], out_[0]), in_.size() == 3, op.relu}, op.fp8);
  }

  Built operator()(const LinearInputGrad& op) const {
    return Multiply({Pass::kInputGrad, OnePixel(out_[0], in_[0])}, op.fp8);
  }

  Built operator()(const LinearWeightGrad& op) const {
    return Multiply({Pass::kWeightGrad, OnePixel(in_[1], in_[0]), op.bias}, op.fp8);
  }

 private:
  DType dtype() const { return in_[0].dtype; }
  int elements() const { return static_cast<int>(out_[0].elements()); }

  ChannelBlocks channel_blocks() const {
    const auto channels = static_cast<int>(in_[0].shape.back());
    return {dtype(), static_cast<int>(in_[0].elements() / channels), channels};
  }

  template <class Start, class... More>
  DeviceKernel ByChannel(Start start, More... more) const {
    DeviceKernel kernel = Own(start, channel_blocks(), more...);
    kernel.workspace = channel_blocks().workspace_bytes();
    return kernel;
  }

  Logits logits(float smoothing) const {
    return {static_cast<int>(in_[0][0]), static_cast<int>(in_[0][1]), smoothing};
  }

  Built Multiply(Product product, bool fp8 = false) const {
    product.dtype = dtype();
    return (fp8 ? BuildFp8Product : BuildProduct)(product, {in_, out_}, target_);
  }

  const Types& in_;
  const Types& out_;
  const Target& target_;
};

}  // namespace

absl::StatusOr<DeviceKernel> Build(const Op& op, const Signature& types, const Target& target) {
  for (const Types* operands : {&types.inputs, &types.outputs}) {
    for (const TensorType& type : *operands) {
      if (type.elements() <= kMaxElements) continue;
      return BadInput("a tensor of ", ToString(type.shape), " is too large for the CUDA back end, ",
                      "whose limit is ", kMaxElements, " elements");
    }
  }
  ASSIGN_OR_RETURN(DeviceKernel kernel, std::visit(Builder(types, target), op));
  kernel.elements = types.outputs[0].elements();
  return kernel;
}

}  // namespace lockstep::ops::cuda
