#include "model/tasks/text.h"

#include <algorithm>
#include <utility>

#include "base/portable_math.h"
#include "base/text.h"
#include "job/recipe.h"
#include "job/schema.h"
#include "job/transformer.h"
#include "model/zoo/text/transformer.h"
#include "ops/defs/linear.h"
#include "ops/defs/loss.h"
#include "ops/defs/strided_copy.h"

namespace lockstep::model {
namespace {

using Fields = job::TextFields;
using ops::DType;

constexpr char kField[] = "model.transformer";

// The microbatch's fields.
struct Inputs {
  Inputs(Network& network, bool causal) : network(network) {
    for (const ops::Field& field : job::TextSchema(causal)) values.push_back(network.Input(field));
    network.SetDtype(DType::kF32);
  }

  Tensor operator[](size_t field) const {
    return network.Wrap(values[field], network.type(values[field]).shape);
  }
  zoo::Text text(int64_t max_length) const {
    zoo::Spans spans = {(*this)[Fields::kSpans]};
    const ops::Lengths& lengths = network.options().shard.lengths;
    if (lengths[1] > lengths[0]) {
      spans.key_rows = (*this)[Fields::kKeyRows];
    } else if (network.options().cache_tokens == 0) {
      spans.longest = max_length;
    }
    return {(*this)[Fields::kTokens], (*this)[Fields::kPositions], spans};
  }

  Network& network;
  std::vector<Value> values;
};

ops::ShardShape FullShard(int64_t samples, int64_t max_length) {
  const auto tokens = static_cast<int32_t>(std::min<int64_t>(samples * max_length, INT32_MAX));
  return {samples, samples, {tokens, tokens}};
}

// The loss is the mean over the batch's learnt tokens.
class CausalLm : public Task {
 public:
  CausalLm(v1::Transformer config, int64_t max_length)
      : config_(std::move(config)), max_length_(max_length) {}

  const std::vector<std::string>& metric_names() const override { return metric_names_; }
  // Up to the largest that a float holds.
  double MetricFrom(double mean) const override { return portable::Exp(mean < 88 ? mean : 88); }
  double MeanFor(double metric) const override { return metric > 0 ? portable::Log(metric) : 0; }
  ops::ShardShape ExampleShard(int64_t samples) const override {
    return FullShard(samples, max_length_);
  }

  Results Build(Network& network) const override {
    const Inputs inputs(network, /*causal=*/true);
    const auto [hidden, head] = Decode(inputs);
    network.Enter("lm_head");
    const bool in_bf16 = network.options().precision.activations == DType::kBf16;
    const Value x = network.Plain(hidden, hidden.shape, in_bf16 ? DType::kBf16 : DType::kF32);
    network.MarkAsMatrix(head);
    const Value weight = network.Plain(head, head.shape);
    const int gradients = !network.training()                          ? 0
                          : network.DeclarationOf(head).tensor.trained ? 2
                                                                       : 1;
    const Value scale = network.training() ? inputs.values[Fields::kScale]
                                           : network.Apply(ops::Constant::Filled({1}, 1), {})[0];
    const std::vector<Value> found = network.Apply(
        ops::LinearCrossEntropy{gradients}, {x, weight, inputs.values[Fields::kLabels], scale});
    // The perplexity starts as a second copy of the loss.
    const Tensor loss = network.Wrap(found[0], {1});
    if (!network.training()) {
      const Tensor count = inputs[Fields::kCount];
      return {network.Plain(Concat({loss, loss, count, count}, 0), {1, 4})};
    }
    Results results = {network.Plain(Concat({loss, loss}, 0), {2}), {{x, found[1]}}};
    if (gradients == 2) results.seeds[weight] = found[2];
    return results;
  }

  Value BuildNextLogits(Network& network) const override {
    const auto [hidden, head] = Decode(Inputs(network, /*causal=*/true));
    const std::vector factors = {network.Plain(Slice(hidden, 0, hidden[0] - 1, 1), {1, hidden[1]}),
                                 network.Plain(head, head.shape)};
    return network.Apply(ops::Linear{}, factors)[0];
  }

 private:
  zoo::Decoded Decode(const Inputs& inputs) const {
    const auto family = config_.model_type() == "gpt2" ? zoo::Gpt2 : zoo::Llama;
    return Within(
        kField, [&] { return family(Module(inputs.network), config_, inputs.text(max_length_)); });
  }

  const v1::Transformer config_;
  const int64_t max_length_;
  const std::vector<std::string> metric_names_ = {"perplexity"};
};

Body Encoder(const v1::Transformer& config, int64_t max_length, int64_t outputs) {
  const auto forward = [config, max_length, outputs](Network& network) {
    const Inputs inputs(network, /*causal=*/false);
    const Tensor scores = Within(kField, [&] {
      return zoo::Bert(Module(network), config, inputs.text(max_length), inputs[Fields::kStarts],
                       outputs);
    });
    return Body::Pass{scores, inputs.values[Fields::kLabels]};
  };
  return {forward, kField,
          [max_length](int64_t samples) { return FullShard(samples, max_length); }};
}

}  // namespace

absl::Status CheckTextTask(const v1::JobSpec& spec) {
  const v1::Transformer& config = spec.model().transformer();
  if (zoo::IsDecoder(config) != job::IsCausalLm(spec) || spec.task() == "segmentation") {
    return BadInput("task: is ", spec.task(), ", but a model of the type ", config.model_type(),
                    " needs `task: ", zoo::IsDecoder(config) ? "causal_lm" : "classification", "`");
  }
  if (spec.data().max_length() > zoo::ContextOf(config)) {
    return BadInput("data.max_length: is ", WithCommas(spec.data().max_length()),
                    ", but the model has positions for ", Count(zoo::ContextOf(config), "token"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Program::Source> TextTask(const v1::JobSpec& spec, int64_t classes,
                                         const TaskMaker& task_for) {
  RETURN_IF_ERROR(CheckTextTask(spec));
  const v1::Transformer config = job::TransformerOf(spec.model());
  Program::Source source = {.field = kField, .own_name = std::bind_front(zoo::OwnName, config)};
  if (job::IsCausalLm(spec)) {
    source.task = std::make_shared<CausalLm>(config, spec.data().max_length());
  } else {
    source.head = zoo::HeadOf(config);
    source.task = task_for(Encoder(config, spec.data().max_length(), classes));
  }
  return source;
}

}  // namespace lockstep::model
