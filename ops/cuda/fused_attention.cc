#include "ops/cuda/fused_attention.h"

#include <algorithm>
#include <array>

#include "ops/cuda/kernels/attention_inputs.h"
#include "ops/cuda/kernels/strided_index.h"
#include "ops/cuda/steps.h"

namespace lockstep::ops::cuda {
namespace {

using Problem = AttentionProblem;

// Puts the operands as cuDNN takes them, calls it, and puts its results back.
class FusedAttention {
 public:
  FusedAttention(const AttentionPass& pass, const Signature& types, const Target& target)
      : op_(pass.op),
        n_(pass.n),
        dtype_(types.inputs[0].dtype),
        inputs_(Int(std::ssize(types.inputs))),
        steps_(target) {
    const Sequences& sequences = op_.sequences;
    const bool has_sequences =
        n_.spans >= 0 && n_.batch == 1 && n_.queries == n_.keys && sequences.count > 0;
    problem_ = {.dtype = dtype_,
                .scale = n_.scale,
                .dropout = static_cast<float>(op_.dropout.probability),
                .causal = has_sequences && sequences.causal};
    if (has_sequences && sequences.AreDense(n_.queries) && sequences.longest > 1 &&
        (n_.window == 0 || sequences.causal)) {
      // Only these have a gradient that repeats for samples that lie end to end.
      const bool ragged = target.capability / 10 == 9 || target.capability / 10 == 10;
      pads_ = !ragged;
      problem_.ragged_tokens = ragged ? n_.queries : 0;
      problem_.has_lengths = splits_ = true;
      problem_.window = n_.window < sequences.longest ? n_.window : 0;
      sequences_ = {.count = Int(sequences.count),
                    .longest = Int(sequences.longest),
                    .tokens = Int(n_.queries)};
      sequences_.start = tensors_[Problem::kQueryLengths] = tensors_[Problem::kKeyLengths] =
          steps_.Reserve(sequences_.bytes());
    } else if (n_.spans >= 0 || n_.bias >= 0) {
      AddBias();
    }
    if (n_.shard_info < 0) return;
    tensors_[Problem::kSeed] = steps_.Reserve(32);
    tensors_[Problem::kOffset] = tensors_[Problem::kSeed] + 16;
    steps_.Add(
        CustomKernel(StartSeed, Slot::Input(n_.shard_info), n_.stream, tensors_[Problem::kSeed]));
  }

  Built Forward() {
    Read(Problem::kQ, HeadsOf(n_.q, Slot::kInput, dtype_));
    Read(Problem::kK, HeadsOf(n_.k, Slot::kInput, dtype_));
    Read(Problem::kV, HeadsOf(n_.v, Slot::kInput, dtype_));
    const Matrices y = HeadsOf(n_.y, Slot::kOutput, dtype_);
    Write(Problem::kY, y);
    Prepare();
    CallForward(op_.saves ? Slot::Output(1) : steps_.Reserve(4 * statistics()));
    if (bias_.fully_masked) steps_.Add(Copy(HeadsCopy::kPlain, Problem::kY, y, y, bias_));
    return Finish();
  }

  Built Backward() {
    Read(Problem::kQ, HeadsOf(n_.q, Slot::kInput, dtype_));
    // The operator gives each head its own dk and dv.
    Read(Problem::kK, HeadsOf(n_.k, Slot::kInput, dtype_), /*copies=*/n_.k.group > 1);
    Read(Problem::kV, HeadsOf(n_.v, Slot::kInput, dtype_), /*copies=*/n_.v.group > 1);
    Matrices y = HeadsOf(n_.y, Slot::kInput, dtype_);
    Read(Problem::kDy, y, /*copies=*/static_cast<bool>(bias_.fully_masked));
    y.start = Slot::Input(inputs_ - 2);
    if (op_.saves) {
      Read(Problem::kY, y);
    } else {
      const Matrices again = Scratch(Problem::kY);
      Bind(Problem::kY, again);
      // The gradient may load the padding, and multiply it by 0.
      if (splits_)
        steps_.Add(CustomKernel(StartFill, dtype_, Int((pads_ ? samples() : 1) * again.sample_step),
                                nullptr, 0.0F),
                   {}, {again.start});
    }
    Write(Problem::kDq, HeadsOf(n_.dq, Slot::kOutput, dtype_));
    Write(Problem::kDk, HeadsOf(n_.dk, Slot::kOutput, dtype_));
    Write(Problem::kDv, HeadsOf(n_.dv, Slot::kOutput, dtype_));
    Prepare();
    tensors_[Problem::kStatistics] = Slot::Input(inputs_ - 1);
    if (!op_.saves) CallForward(steps_.Reserve(4 * statistics()));
    problem_.backward = true;
    Call();
    return Finish();
  }

 private:
  int TokensOf(int tensor) const {
    return Int(Problem::HasRowPerKey(tensor) ? n_.keys : n_.queries);
  }
  int WidthOf(int tensor) const {
    const bool of_scores = tensor == Problem::kQ || tensor == Problem::kK ||
                           tensor == Problem::kDq || tensor == Problem::kDk;
    return Int(of_scores ? n_.q.width : n_.v.width);
  }
  // As cuDNN sees them.
  int samples() const { return splits_ ? sequences_.count : Int(n_.batch); }
  int LengthOf(int tensor) const { return splits_ ? sequences_.longest : TokensOf(tensor); }
  int64_t statistics() const { return samples() * n_.heads * LengthOf(Problem::kQ); }

  void AddBias() {
    bias_ = {.dtype = dtype_,
             .samples = n_.bias_samples > 1 ? Int(n_.batch) : 1,
             .heads = Int(n_.bias_heads),
             .queries = Int(n_.queries),
             .row_step = Int(RoundUp(n_.keys, 8))};
    bias_.start = tensors_[Problem::kBias] = steps_.Reserve(2 * bias_.rows() * bias_.row_step);
    if (n_.bias >= 0) bias_.fully_masked = steps_.Reserve(4 * bias_.rows());
    const int64_t area = int64_t{bias_.queries} * bias_.row_step;
    problem_.bias = {{bias_.samples, bias_.heads, bias_.queries, n_.keys},
                     {bias_.heads * area, area, bias_.row_step, 1}};
    // Unless it is told the lengths, Hopper's gradient scores the rest of the last tile as 0, which
    // makes NaN where all real scores are far below that.
    problem_.has_lengths = true;
    bias_.query_lengths = tensors_[Problem::kQueryLengths] = steps_.Reserve(4 * n_.batch);
    bias_.key_lengths = tensors_[Problem::kKeyLengths] = steps_.Reserve(4 * n_.batch);
    steps_.Add(CustomKernel(StartFiniteBias, n_, bias_));
  }

  Matrices Scratch(int tensor) {
    const int64_t features = n_.heads * WidthOf(tensor);
    const int64_t tokens = pads_ ? sequences_.longest : TokensOf(tensor);
    return {steps_.Reserve(2 * (pads_ ? samples() : n_.batch) * tokens * features),
            dtype_,
            features,
            1,
            tokens * features,
            WidthOf(tensor)};
  }

  void Bind(int tensor, const Matrices& it) {
    const int64_t sample_step =
        problem_.ragged_tokens > 0 ? LengthOf(tensor) * it.row_step : it.sample_step;
    problem_.views[tensor] = {{samples(), n_.heads / it.group, LengthOf(tensor), WidthOf(tensor)},
                              {sample_step, it.head_step, it.row_step, 1}};
    tensors_[tensor] = it.start;
    sequences_.steps[tensor] = Int(it.row_step);
    tensors_[Problem::kStarts + tensor] = sequences_.Starts(1 + tensor);
  }

  DeviceKernel Copy(HeadsCopy::Kind kind, int tensor, const Matrices& from, const Matrices& to,
                    const FiniteBias& bias = {}) const {
    const bool padded = kind == HeadsCopy::kPad || kind == HeadsCopy::kUnpad;
    return CustomKernel(StartHeadsCopy,
                        HeadsCopy{kind, from, to, padded ? samples() : Int(n_.batch),
                                  padded ? sequences_.longest : TokensOf(tensor), Int(n_.heads),
                                  WidthOf(tensor), sequences_, bias});
  }

  void Read(int tensor, const Matrices& given, bool copies = false) {
    if (!copies && !pads_) return Bind(tensor, given);
    const Matrices copy = Scratch(tensor);
    before_.push_back(Copy(pads_ ? HeadsCopy::kPad : HeadsCopy::kPlain, tensor, given, copy,
                           tensor == Problem::kDy ? bias_ : FiniteBias()));
    Bind(tensor, copy);
  }

  void Write(int tensor, const Matrices& wanted) {
    const Matrices written = pads_ ? Scratch(tensor) : wanted;
    Bind(tensor, written);
    if (pads_) after_.push_back(Copy(HeadsCopy::kUnpad, tensor, written, wanted));
    if (splits_) after_.push_back(Copy(HeadsCopy::kClearPadding, tensor, wanted, wanted));
  }

  // Once every tensor is bound.
  void Prepare() {
    if (splits_) steps_.Add(CustomKernel(StartFindSequences, Slot::Input(n_.spans), sequences_));
    for (const DeviceKernel& copy : before_) steps_.Add(copy);
  }

  void CallForward(Slot statistics_slot) {
    tensors_[Problem::kStatistics] = statistics_slot;
    // It leaves those of the padding alone, and the gradient may load them.
    if (splits_)
      steps_.Add(CustomKernel(StartFill, DType::kF32, Int(statistics()), nullptr, 0.0F), {},
                 {statistics_slot});
    Call();
  }

  void Call() {
    steps_.Call(PlanCall(problem_, steps_.target().libraries), {tensors_.begin(), tensors_.end()});
  }

  Built Finish() {
    for (const DeviceKernel& copy : after_) steps_.Add(copy);
    return steps_.Finish();
  }

  const Attention& op_;
  const AttentionLayout& n_;
  const DType dtype_;
  const int inputs_;
  Steps steps_;
  Problem problem_;
  std::array<Slot, Problem::kTensors> tensors_;
  SequenceTable sequences_;
  // Whether cuDNN sees each sequence as a sample.
  bool splits_ = false;
  // Whether each sequence is also copied to a place of its own.
  bool pads_ = false;
  FiniteBias bias_;
  std::vector<DeviceKernel> before_;
  std::vector<DeviceKernel> after_;
};

}  // namespace

Matrices HeadsOf(const AttentionLayout::Part& part, Slot::Where where, DType dtype) {
  return {{where, part.operand, StorageBytes(dtype, part.offset)},
          dtype,
          part.token_step,
          1,
          part.sample_step,
          part.width,
          Int(part.group)};
}

bool FusesAttention(const AttentionPass& pass, int capability) {
  const AttentionLayout& n = pass.n;
  const int generation = capability / 10;
  const bool fits = n.q.width % 8 == 0 && n.v.width % 8 == 0 &&
                    std::max(n.q.width, n.v.width) <= (generation == 9 ? 256 : 128) &&
                    n.queries > 1 && n.keys > 1;
  // The mask that cuDNN reads in place of a bias or of spans.
  const int64_t mask =
      (n.bias_samples > 1 ? n.batch : 1) * n.bias_heads * n.queries * RoundUp(n.keys, 8);
  const bool masks = n.bias >= 0 || (n.spans >= 0 && !pass.op.sequences.AreDense(n.queries));
  if (generation < 8 || !fits || n.dbias >= 0 || (masks && mask > kMaxElements)) return false;
  // cuDNN draws its own numbers, and the forward pass cannot know that a bias will need no
  // gradient.
  const double dropout = pass.op.dropout.probability;
  return dropout == 0 || (dropout < 1 && n.bias < 0 && generation != 10 && generation != 11);
}

Built BuildFusedAttention(const AttentionPass& pass, const Signature& types, const Target& target) {
  FusedAttention attention(pass, types, target);
  return pass.backward ? attention.Backward() : attention.Forward();
}

}  // namespace lockstep::ops::cuda
