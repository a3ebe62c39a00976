#include "ops/cuda/kernel.h"

#include <ranges>
#include <utility>

#include "ops/cuda/attention.h"
#include "ops/cuda/fusion/generator.h"
#include "ops/cuda/kernels/batch_norm.h"
#include "ops/cuda/kernels/convert.h"
#include "ops/cuda/kernels/elementwise.h"
#include "ops/cuda/kernels/indexing.h"
#include "ops/cuda/kernels/loss.h"
#include "ops/cuda/kernels/pool.h"
#include "ops/cuda/kernels/reduce.h"
#include "ops/cuda/kernels/strided_index.h"
#include "ops/cuda/kernels/update.h"
#include "ops/cuda/linear_loss.h"
#include "ops/cuda/matmul.h"
#include "ops/cuda/products.h"
#include "ops/cuda/steps.h"
#include "ops/defs/all.h"

namespace lockstep::ops::cuda {
namespace {

StridedIndex IndexOf(const Move& move) {
  static_assert(StridedIndex::kCapacity == kMaxLoops);
  StridedIndex strided = {
      .elements = Int(Iterations(move.loops)), .first = Int(move.from), .second = Int(move.to)};
  for (const Loop& loop : std::views::reverse(move.loops)) {
    strided.levels[strided.count++] = {Divisor(loop.size), Int(loop.first), Int(loop.second)};
  }
  return strided;
}

// Visits an Op.
class Builder {
 public:
  Builder(const Signature& types, const Target& target)
      : types_(types), in_(types.inputs), out_(types.outputs), target_(target) {}

  Built operator()(const Add& op) const {
    if (dtype() == in_[1].dtype && !IsScaled(dtype()))
      return CustomKernel(StartAdd, dtype(), elements(), op.relu);
    return CustomKernel(StartConversion,
                        Conversion{elements(), dtype(), dtype(), true, in_[1].dtype});
  }
  Built operator()(const Cast& op) const {
    return CustomKernel(StartConversion, Conversion{elements(), dtype(), op.dtype});
  }
  Built operator()(const Relu& /*op*/) const {
    return CustomKernel(StartRelu, dtype(), elements());
  }

  Built operator()(const ReluGrad& /*op*/) const {
    DeviceKernel kernel = CustomKernel(StartReluGrad, dtype(), elements());
    kernel.is_relu_grad = true;
    return kernel;
  }

  Built operator()(const Dropout& op) const {
    const DropoutRule rule = {op.stream, op.threshold(), op.scale()};
    DeviceKernel kernel =
        CustomKernel(StartDropout, dtype(), rule, in_[0][0], elements() / in_[0][0]);
    kernel.honours_mask = true;
    return kernel;
  }

  Built operator()(const Fused& op) const { return target_.generator.Build(op, types_, target_); }

  Built operator()(const Convert& /*op*/) const {
    return CustomKernel(StartConvert, dtype(), elements());
  }
  Built operator()(const IntegerBinary& op) const {
    return CustomKernel(
        StartIntegerBinary, op.kind,
        IndexOf({.loops = BroadcastLoops(out_[0].shape, in_[0].shape, in_[1].shape)}));
  }
  Built operator()(const Gather& /*op*/) const {
    return CustomKernel(StartGather, dtype(), Gather::SizesFor(types_));
  }
  Built operator()(const ScatterAdd& /*op*/) const {
    Steps steps(target_);
    steps.Add(CustomKernel(StartFill, DType::kF32, elements(), nullptr, 0.0F));
    steps.Add(CustomKernel(StartScatterAdd, ScatterAdd::SizesFor(types_)));
    return steps.Finish();
  }
  Built operator()(const Scan& op) const { return CustomKernel(StartScan, lines(), op.backwards); }
  Built operator()(const Sort& op) const { return CustomKernel(StartSort, lines(), op.descending); }
  Built operator()(const Uniform& op) const {
    return CustomKernel(StartUniform, op.stream, op.shared, Int(op.shape[0]), Int(op.shape[1]));
  }

  Built operator()(const TrustSquares& op) const {
    return CustomKernel(StartTrustSquares, op.rule, Int(in_[1].elements()));
  }
  Built operator()(const TrustRatio& /*op*/) const {
    return CustomKernel(StartTrustRatio, Int(in_[0][1]));
  }

  Built operator()(const Update& op) const {
    return CustomKernel(StartUpdate, op.rule, op.segments, in_[1].dtype);
  }
  Built operator()(const Unscale& op) const {
    return CustomKernel(StartUnscale, op.rule, static_cast<int>(in_[0].elements()));
  }

  Built operator()(const SquareBlocks& /*op*/) const {
    return CustomKernel(StartSquareBlocks, static_cast<int>(in_[0].elements()));
  }

  Built operator()(const Clip& op) const {
    return CustomKernel(StartClip, op.norm, static_cast<int>(in_[0].elements()));
  }

  Built operator()(const BatchNorm& op) const {
    const StatisticsRule rule = {op.epsilon, op.momentum, in_[0][0], channel_blocks().rows};
    return ByChannel(StartBatchNorm, rule, op.activation);
  }

  Built operator()(const BatchNormEval& op) const {
    return CustomKernel(StartBatchNormEval, channel_blocks(), op.epsilon, op.relu);
  }

  Built operator()(const BatchNormGrad& op) const {
    return ByChannel(StartBatchNormGrad, op.activation);
  }
  Built operator()(const BiasGrad& /*op*/) const { return ByChannel(StartBiasGrad); }

  Built operator()(const MaxPool2d& op) const {
    return CustomKernel(StartMaxPool, dtype(), GeometryOf(op.window, in_[0], out_[0]), op.relu);
  }

  Built operator()(const MaxPool2dGrad& op) const {
    return CustomKernel(StartMaxPoolGrad, dtype(), GeometryOf(op.window, out_[0], in_[0]));
  }

  Built operator()(const Unary& op) const {
    return CustomKernel(StartUnary, dtype(), elements(), op.function);
  }
  Built operator()(const UnaryGrad& op) const {
    return CustomKernel(StartUnary, dtype(), elements(), op.function);
  }
  Built operator()(const Binary& op) const {
    return CustomKernel(
        StartBinary, dtype(), op.kind,
        IndexOf({.loops = BroadcastLoops(out_[0].shape, in_[0].shape, in_[1].shape)}));
  }
  Built operator()(const Broadcast& op) const {
    return CustomKernel(StartCopy, dtype(), 0,
                        IndexOf({.loops = BroadcastLoops(op.shape, in_[0].shape, op.shape)}));
  }
  Built operator()(const Reduce& op) const {
    const auto [outer, terms, inner] = op.SizesFor(in_[0]);
    const Reduction reduction(dtype(), Int(outer), Int(terms), Int(inner));
    return WithWorkspace(reduction.workspace_bytes(),
                         CustomKernel(StartReduce, reduction, op.scale, op.largest));
  }

  Built operator()(const StridedCopy& op) const {
    Steps steps(target_);
    if (op.leaves_gaps()) steps.Add(CustomKernel(StartFill, dtype(), elements(), nullptr, op.fill));
    for (const Move& move : op.moves)
      steps.Add(CustomKernel(StartCopy, dtype(), Int(move.input), IndexOf(move)));
    return steps.Finish();
  }
  Built operator()(const SparseMatMul& op) const {
    static_assert(sizeof(SparseMatrix::Term) == sizeof(DeviceSparseMatrix::Term));
    Tables tables;
    ASSIGN_OR_RETURN(const Address starts, Upload(BytesOf(op.matrix->starts), tables));
    ASSIGN_OR_RETURN(const Address terms, Upload(BytesOf(op.matrix->terms), tables));
    const DeviceSparseMatrix matrix = {starts.As<int>(), terms.As<DeviceSparseMatrix::Term>(),
                                       Int(op.matrix->sources), Divisor(op.matrix->targets())};
    DeviceKernel kernel =
        CustomKernel(StartSparseMatMul, dtype(), matrix, elements(), Int(in_[0][2]));
    kernel.tables = std::move(tables);
    return kernel;
  }
  Built operator()(const Constant& op) const {
    Tables tables;
    ASSIGN_OR_RETURN(const Address values, Upload(BytesOf(*op.values), tables));
    DeviceKernel kernel =
        CustomKernel(StartFill, DType::kF32, elements(), values.As<float>(), 0.0F);
    kernel.tables = std::move(tables);
    return kernel;
  }

  Built operator()(const LayerNorm& op) const {
    return CustomKernel(StartLayerNorm, rows(), op.epsilon, op.centred);
  }
  Built operator()(const LayerNormGrad& op) const {
    const Reduction columns(dtype(), 1, rows().count, rows().width);
    return WithWorkspace(columns.workspace_bytes(),
                         CustomKernel(StartLayerNormGrad, rows(), columns, op.centred));
  }
  Built operator()(const Softmax& /*op*/) const { return CustomKernel(StartSoftmax, rows()); }
  Built operator()(const SoftmaxGrad& /*op*/) const {
    return CustomKernel(StartSoftmaxGrad, rows());
  }

  Built operator()(const MatMul& op) const { return BuildMatMul(op, types_, target_); }
  Built operator()(const Attention& op) const {
    return BuildAttention({op, op.LayoutFor(in_), false}, types_, target_);
  }
  Built operator()(const AttentionGrad& op) const {
    return BuildAttention({op.forward, op.LayoutFor(in_), true}, types_, target_);
  }

  Built operator()(const Rotary& op) const {
    return CustomKernel(StartRotary, dtype(), elements(), Int(in_[0][1]), Int(in_[0][2]),
                        op.backwards);
  }
  Built operator()(const Gate& op) const {
    return CustomKernel(StartGate, dtype(), elements(), op.function);
  }
  Built operator()(const GateGrad& op) const {
    return CustomKernel(StartGate, dtype(), elements(), op.function);
  }
  Built operator()(const LinearCrossEntropy& /*op*/) const {
    return BuildLinearCrossEntropy(types_, target_);
  }

  Built operator()(const CrossEntropy& op) const {
    return WithWorkspace(logits(0).workspace_bytes(),
                         CustomKernel(StartCrossEntropy, logits(op.label_smoothing)));
  }

  Built operator()(const Score& op) const {
    return CustomKernel(StartScore, logits(op.label_smoothing));
  }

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
    return WithWorkspace(channel_blocks().workspace_bytes(),
                         CustomKernel(start, channel_blocks(), more...));
  }

  Rows rows() const { return {dtype(), Int(in_[0].rows()), Int(in_[0].shape.back())}; }

  Lines lines() const { return {dtype(), Int(in_[0][0]), Int(in_[0][1]), Int(in_[0][2])}; }

  absl::StatusOr<Address> Upload(std::span<const std::byte> bytes, Tables& tables) const {
    ASSIGN_OR_RETURN(tables.emplace_back(), target_.memory.Allocate(std::ssize(bytes)));
    RETURN_IF_ERROR(target_.memory.Upload(bytes, tables.back()->address()));
    return tables.back()->address();
  }

  Logits logits(float smoothing) const {
    return {static_cast<int>(in_[0][0]), static_cast<int>(in_[0][1]), smoothing};
  }

  Built Multiply(GemmProblem product, bool fp8 = false) const {
    product.dtype = dtype();
    return (fp8 ? BuildFp8Product : BuildProduct)(product, types_, target_);
  }

  const Signature& types_;
  const Types& in_;
  const Types& out_;
  const Target& target_;
};

}  // namespace

Built Build(const Op& op, const Signature& types, const Target& target) {
  for (const Types* operands : {&types.inputs, &types.outputs}) {
    for (const TensorType& type : *operands) {
      if (type.elements() <= kMaxElements) continue;
      return BadInput("a tensor of ", ToString(type.shape), " is too large for the CUDA back end, ",
                      "whose limit is ", kMaxElements, " elements");
    }
  }
  ASSIGN_OR_RETURN(DeviceKernel kernel, Visit(op, Builder(types, target)));
  kernel.elements = types.outputs[0].elements();
  return kernel;
}

}  // namespace lockstep::ops::cuda
