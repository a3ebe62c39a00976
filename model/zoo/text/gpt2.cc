// Radford et al., 2019: Language Models are Unsupervised Multitask Learners.

#include <cmath>

#include "model/zoo/text/parts.h"

namespace lockstep::model::zoo {
namespace {

// A linear layer whose weight is [inputs, outputs].
Tensor Conv1D(const Module& module, const Tensor& x, int64_t features, const Init& init) {
  const Tensor weight = module.Parameter("weight", {x[1], features}, init);
  return Linear(x, Transpose(weight), module.Parameter("bias", {features}, kZeros));
}

// The layers that write to the residual stream start smaller, the more of them there are.
Tensor Project(const Module& module, const v1::Transformer& config, const Tensor& x) {
  const double stddev = config.initializer_range() / std::sqrt(2. * config.num_hidden_layers());
  return Dropout(Conv1D(module / "c_proj", x, config.hidden_size(), Init::Normal(stddev)),
                 config.hidden_dropout());
}

Tensor Gpt2Attention(const Module& module, const v1::Transformer& config, const Tensor& x,
                     const Text& text) {
  const Autocast autocast(*x.network);
  const Tensor all = Conv1D(module / "c_attn", x, 3 * x[1], module.options().linear);
  const auto part = [&](int64_t index) {
    return Reshape(Slice(all, 1, index * x[1], x[1]), {x[0], config.num_attention_heads(), -1});
  };
  module.Enter();
  return Project(module, config, Attend(config, part(0), part(1), part(2), text.spans));
}

Tensor Gpt2Mlp(const Module& module, const v1::Transformer& config, const Tensor& x) {
  const Autocast autocast(*x.network);
  const Tensor wide =
      Conv1D(module / "c_fc", x, config.intermediate_size(), module.options().linear);
  return Project(module, config, Apply(ActivationOf(config), wide));
}

}  // namespace

Decoded Gpt2(const Module& root, const v1::Transformer& config, const Text& text) {
  const Module model = WithConfig(root, config);
  const Module body = model / "transformer";
  const Tensor table = EmbeddingTable(body / "wte", config, config.vocab_size());
  Tensor x = SelectRows(table, text.tokens);
  x = x + SelectRows(EmbeddingTable(body / "wpe", config, config.max_position_embeddings()),
                     text.positions);
  x = Dropout(x, config.embedding_dropout());
  for (int i = 0; i < config.num_hidden_layers(); ++i) {
    const Module block = body / "h" / i;
    x = x + Gpt2Attention(block / "attn", config, (block / "ln_1").LayerNorm(x), text);
    x = x + Gpt2Mlp(block / "mlp", config, (block / "ln_2").LayerNorm(x));
  }
  return {(body / "ln_f").LayerNorm(x), HeadWeight(model, config, table)};
}

}  // namespace lockstep::model::zoo
