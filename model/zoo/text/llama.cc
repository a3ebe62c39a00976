// Touvron et al., 2023: LLaMA: Open and Efficient Foundation Language Models.

#include <algorithm>
#include <numbers>

#include "base/portable_math.h"
#include "model/zoo/text/parts.h"

namespace lockstep::model::zoo {
namespace {

// Llama 3 lowers only the frequencies whose wavelength is long compared with its original context.
double Scaled(double frequency, const v1::RopeScaling& scaling) {
  if (scaling.kind() == "linear") return frequency / scaling.factor();
  const double waves =
      scaling.original_max_position_embeddings() * frequency / 2 / std::numbers::pi;
  const double kept = std::clamp((waves - scaling.low_freq_factor()) /
                                     (scaling.high_freq_factor() - scaling.low_freq_factor()),
                                 0., 1.);
  return frequency * (kept + (1 - kept) / scaling.factor());
}

// Each token's cosines, and then its sines.
Tensor RotaryCosSin(const v1::Transformer& config, const Tensor& positions) {
  std::vector<float> frequencies;
  for (int i = 0; i < config.head_dim(); i += 2) {
    const double plain = portable::Exp(-portable::Log(config.rope_theta()) * i / config.head_dim());
    frequencies.push_back(static_cast<float>(
        config.has_rope_scaling() ? Scaled(plain, config.rope_scaling()) : plain));
  }
  positions.network->SetDtype(ops::DType::kI32);
  const Tensor column = Convert(Reshape(positions, {-1, 1}));
  positions.network->SetDtype(ops::DType::kF32);
  const Tensor angles = column * Constant(column, {1, std::ssize(frequencies)}, frequencies);
  return Concat({Apply({Function::Kind::kCos}, angles), Apply({Function::Kind::kSin}, angles)}, 1);
}

Tensor Norm(const Module& module, const Tensor& x) {
  return RmsNorm(x, module.Parameter("weight", {x[-1]}, Init::Filled(1)),
                 module.options().layer_norm_epsilon);
}

Tensor LlamaAttention(const Module& module, const v1::Transformer& config, int layer,
                      const Tensor& input, const Text& text, const Tensor& cos_sin) {
  const Autocast autocast(*input.network);
  const Tensor x = autocast(input);
  const auto project = [&](const std::string& letter, int64_t heads) {
    const bool bias = config.attention_bias() || config.model_type() == "qwen2";
    Tensor y = Reshape((module / (letter + "_proj")).Linear(x, heads * config.head_dim(), bias),
                       {x[0], heads, -1});
    if (letter == "v") return y;
    if (config.model_type() == "qwen3") y = Norm(module / (letter + "_norm"), y);
    return std::ranges::count(config.layers_without_rope(), layer) > 0 ? y : Rotate(y, cos_sin);
  };
  const Tensor queries = project("q", config.num_attention_heads());
  const Tensor keys = project("k", config.num_key_value_heads());
  const Tensor values = project("v", config.num_key_value_heads());
  const bool slides = std::ranges::count(config.layers_with_window(), layer) > 0;
  module.Enter();
  const Tensor mixed =
      Attend(config, queries, keys, values, text.spans, slides ? config.sliding_window() : 0);
  return (module / "o_proj").Linear(mixed, x[1], config.attention_bias());
}

Tensor LlamaMlp(const Module& module, const v1::Transformer& config, const Tensor& input) {
  const Autocast autocast(*input.network);
  const Tensor x = autocast(input);
  const Tensor gate =
      (module / "gate_proj").Linear(x, config.intermediate_size(), config.mlp_bias());
  const Tensor up = (module / "up_proj").Linear(x, config.intermediate_size(), config.mlp_bias());
  return (module / "down_proj")
      .Linear(Gated(ActivationOf(config), gate, up), x[1], config.mlp_bias());
}

}  // namespace

Decoded Llama(const Module& root, const v1::Transformer& config, const Text& text) {
  Require(config.has_rope_theta(), "needs rope_theta");
  const Module model = WithConfig(root, config);
  const Module body = model / "model";
  const Tensor table = EmbeddingTable(body / "embed_tokens", config, config.vocab_size());
  Tensor x = EmbedTokens(table, config, text.tokens);
  const Tensor cos_sin = RotaryCosSin(config, text.positions);
  for (int i = 0; i < config.num_hidden_layers(); ++i) {
    const Module block = body / "layers" / i;
    x = x + LlamaAttention(block / "self_attn", config, i, Norm(block / "input_layernorm", x), text,
                           cos_sin);
    x = x + LlamaMlp(block / "mlp", config, Norm(block / "post_attention_layernorm", x));
  }
  return {Norm(body / "norm", x), HeadWeight(model, config, table)};
}

}  // namespace lockstep::model::zoo
