#include "model/zoo/text/parts.h"

#include <algorithm>
#include <cmath>

namespace lockstep::model::zoo {

Module WithConfig(const Module& root, const v1::Transformer& config) {
  return root.With({.linear = Init::Normal(config.initializer_range()),
                    .linear_bias = kZeros,
                    .layer_norm_epsilon = config.norm_eps()});
}

Function ActivationOf(const v1::Transformer& config) {
  const std::string& name = config.hidden_act();
  if (name == "gelu_new") return {Function::Kind::kGeluTanh};
  return name == "silu" ? kSilu : name == "gelu" ? kGelu : kRelu;
}

Tensor EmbeddingTable(const Module& module, const v1::Transformer& config, int64_t rows) {
  return module.Parameter("weight", {rows, config.hidden_size()}, module.options().linear);
}

Tensor SelectRows(const Tensor& matrix, const Tensor& indices) {
  const Tensor found =
      Gather(Reshape(matrix, {1, matrix[0], matrix[1]}), Reshape(indices, {1, -1, 1}));
  return Reshape(found, {indices[0], matrix[1]});
}

Tensor EmbedTokens(const Tensor& table, const v1::Transformer& config, const Tensor& tokens) {
  Tensor rows = SelectRows(table, tokens);
  Network& network = *table.network;
  if (!config.has_pad_token_id() || !network.training() ||
      !network.DeclarationOf(table).tensor.trained)
    return rows;
  network.SetDtype(ops::DType::kI32);
  const Tensor numbers = Convert(Reshape(tokens, {-1, 1}));
  network.SetDtype(ops::DType::kF32);
  const Tensor is_padding =
      Combine(Arithmetic::kEqual, numbers,
              Constant(rows, {1, 1}, {static_cast<float>(config.pad_token_id())}));
  // The difference is 0, but its gradient cancels that of the padding token's rows.
  return rows + (Detach(rows) - rows) * is_padding;
}

Tensor HeadWeight(const Module& root, const v1::Transformer& config, const Tensor& table) {
  return config.tie_word_embeddings() ? table : EmbeddingTable(root / "lm_head", config, table[0]);
}

Tensor Attend(const v1::Transformer& config, const Tensor& queries, const Tensor& keys,
              const Tensor& values, const Spans& spans, int64_t window) {
  Network& network = *queries.network;
  const auto by_head = [&](Tensor x, bool is_of_keys) {
    if (is_of_keys && spans.key_rows) {
      const ops::DType dtype = network.dtype();
      network.SetDtype(ops::DType::kF32);
      x = Reshape(SelectRows(Reshape(x, {x[0], -1}), *spans.key_rows), {-1, x[1], x[2]});
      network.SetDtype(dtype);
    }
    if (is_of_keys && network.options().cache_tokens > 0) {
      const Value all = network.Cached(network.Plain(x, x.shape));
      x = network.Wrap(all, network.type(all).shape);
    }
    return Transpose(Reshape(x, {1, x[0], x[1], x[2]}), 1, 2);
  };
  const Tensor mixed = Attention({by_head(queries, false),
                                  by_head(keys, true),
                                  by_head(values, true),
                                  {},
                                  spans.rows,
                                  window,
                                  spans.longest > 0 ? network.options().shard.samples : 0,
                                  std::min(spans.longest, queries[0]),
                                  IsDecoder(config)},
                                 1 / std::sqrt(static_cast<double>(queries[2])),
                                 network.training() ? config.attention_dropout() : 0);
  return Reshape(Transpose(mixed, 1, 2), {queries[0], -1});
}

}  // namespace lockstep::model::zoo
