#include "ops/cuda/kernel.h"

#include <algorithm>
#include <utility>

#include "ops/cuda/kernels/batch_norm.h"
#include "ops/cuda/kernels/elementwise.h"
#include "ops/cuda/kernels/loss.h"
#include "ops/cuda/kernels/pool.h"
#include "ops/cuda/runtime.h"
#include "ops/cuda/tiling.h"

namespace lockstep::ops::cuda {
namespace {

// Kernels count with int, and may step a little past the end of a tensor before they check.
constexpr int64_t kMaxElements = (int64_t{1} << 31) - (1 << 26);

// A kernel that calls start(arguments..., site).
template <class Start, class... Arguments>
DeviceKernel Own(Start start, Arguments... arguments) {
  DeviceKernel kernel;
  kernel.start = [=](Site& site, Libraries& /*libraries*/) {
    return Check(start(arguments..., site), "launching a kernel");
  };
  return kernel;
}

DeviceKernel OwnProduct(const Product& product) {
  const Tiling tiling = ChooseTiling(product);
  DeviceKernel kernel = Own(StartProduct, product, tiling);
  kernel.workspace = tiling.workspace_bytes(product);
  kernel.honours_mask = true;
  return kernel;
}

DeviceKernel Then(DeviceKernel first, const DeviceKernel& second) {
  first.workspace = std::max(first.workspace, second.workspace);
  first.start = [before = first.start, after = second.start](Site& site, Libraries& libraries) {
    const absl::Status status = before(site, libraries);
    return status.ok() ? after(site, libraries) : status;
  };
  return first;
}

// The libraries' own ReLU may turn a NaN into 0, so ours follows them.
DeviceKernel WithBiasAndRelu(DeviceKernel bare, Product product) {
  if (product.has_bias_column()) {
    product.geometry.input_channels = 0;
    return Then(std::move(bare), OwnProduct(product));
  }
  if (!product.bias && !product.relu) return bare;
  return Then(std::move(bare), Own(StartBiasAndRelu, product.rows() * product.columns(),
                                   product.columns(), product.relu));
}

// Visits an Op.
class Builder {
 public:
  using Built = absl::StatusOr<DeviceKernel>;

  Builder(const Signature& types, Products products, Libraries& libraries)
      : in_(types.inputs), out_(types.outputs), products_(products), libraries_(libraries) {}

  Built operator()(const Add& op) const { return Own(StartAdd, elements(), op.relu); }
  Built operator()(const Relu& /*op*/) const { return Own(StartRelu, elements()); }

  Built operator()(const ReluGrad& /*op*/) const {
    DeviceKernel kernel = Own(StartReluGrad, elements());
    kernel.is_relu_grad = true;
    return kernel;
  }

  Built operator()(const Dropout& op) const {
    const DropoutRule rule = {op.stream, op.threshold(), op.scale()};
    DeviceKernel kernel = Own(StartDropout, rule, in_[0][0], elements() / in_[0][0]);
    kernel.honours_mask = true;
    return kernel;
  }

  Built operator()(const Reshape& /*op*/) const {
    return absl::InternalError("a reshape has no kernel");
  }

  Built operator()(const Update& op) const { return Own(StartUpdate, op.rule, op.segments); }

  Built operator()(const SquareBlocks& /*op*/) const {
    return Own(StartSquareBlocks, static_cast<int>(in_[0].elements()));
  }

  Built operator()(const Clip& op) const {
    return Own(StartClip, op.norm, static_cast<int>(in_[0].elements()));
  }

  Built operator()(const BatchNorm& op) const {
    const ChannelBlocks blocks = channel_blocks();
    const StatisticsRule rule = {op.epsilon, op.momentum, in_[0][0], blocks.rows};
    DeviceKernel kernel = Own(StartBatchNorm, blocks, rule, op.relu);
    kernel.workspace = blocks.workspace_bytes();
    return kernel;
  }

  Built operator()(const BatchNormEval& op) const {
    return Own(StartBatchNormEval, channel_blocks(), op.epsilon, op.relu);
  }

  Built operator()(const BatchNormGrad& /*op*/) const {
    DeviceKernel kernel = Own(StartBatchNormGrad, channel_blocks());
    kernel.workspace = channel_blocks().workspace_bytes();
    return kernel;
  }

  Built operator()(const MaxPool2d& op) const {
    return Own(StartMaxPool, GeometryOf(op.window, in_[0], out_[0]), op.relu);
  }

  Built operator()(const MaxPool2dGrad& op) const {
    return Own(StartMaxPoolGrad, GeometryOf(op.window, out_[0], in_[0]));
  }

  Built operator()(const GlobalAverage& /*op*/) const {
    return Own(StartGlobalAverage, elements(), static_cast<int>(ImageExtent(in_[0]).area()),
               static_cast<int>(in_[0][3]));
  }

  Built operator()(const GlobalAverageGrad& op) const {
    return Own(StartGlobalAverageGrad, elements(), static_cast<int>(op.input.area()),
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
    return Multiply({Pass::kForward, OnePixel(in_[0], out_[0]), in_.size() == 3, op.relu});
  }

  Built operator()(const LinearInputGrad& /*op*/) const {
    return Multiply({Pass::kInputGrad, OnePixel(out_[0], in_[0])});
  }

  Built operator()(const LinearWeightGrad& op) const {
    return Multiply({Pass::kWeightGrad, OnePixel(in_[1], in_[0]), op.bias});
  }

 private:
  int elements() const { return static_cast<int>(out_[0].elements()); }

  ChannelBlocks channel_blocks() const {
    const auto channels = static_cast<int>(in_[0].shape.back());
    return {elements() / channels, channels};
  }

  Logits logits(float smoothing) const {
    return {static_cast<int>(in_[0][0]), static_cast<int>(in_[0][1]), smoothing};
  }

  Built Multiply(const Product& product) const {
    const bool is_linear = in_[0].rank() == 2;
    const bool can_be_own =
        product.geometry.groups == 1 &&
        (product.pass != Pass::kInputGrad || product.geometry.window.stride.area() == 1);
    const bool wants_library = products_ == Products::kLibraries || LibraryIsFaster(product);
    if (can_be_own && !wants_library) return OwnProduct(product);
    ASSIGN_OR_RETURN(DeviceKernel bare, is_linear ? BuildWithCublasLt(product, libraries_)
                                                  : BuildWithCudnn(product, libraries_));
    return WithBiasAndRelu(std::move(bare), product);
  }

  const Types& in_;
  const Types& out_;
  Products products_;
  Libraries& libraries_;
};

}  // namespace

absl::StatusOr<DeviceKernel> Build(const Op& op, const Signature& types, Products products,
                                   Libraries& libraries) {
  for (const Types* operands : {&types.inputs, &types.outputs}) {
    for (const TensorType& type : *operands) {
      if (type.elements() <= kMaxElements) continue;
      return BadInput("a tensor of ", ToString(type.shape), " is too large for the CUDA back end, ",
                      "whose limit is ", kMaxElements, " elements");
    }
  }
  ASSIGN_OR_RETURN(DeviceKernel kernel, std::visit(Builder(types, products, libraries), op));
  kernel.elements = types.outputs[0].elements();
  return kernel;
}

}  // namespace lockstep::ops::cuda
