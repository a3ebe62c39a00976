#pragma once

#include <optional>

#include "model/network.h"
#include "model/zoo/text/transformer.h"

namespace lockstep::model::zoo {

// As under PyTorch's autocast, the residual stream and its norms stay in fp32. While this lives,
// layers compute in the job's own type.
class Autocast {
 public:
  explicit Autocast(Network& network) : network_(network) {
    network.SetDtype(network.options().precision.activations);
  }
  Autocast(const Autocast&) = delete;
  ~Autocast() { network_.SetDtype(ops::DType::kF32); }

  // In that type, so that all its readers share one cast.
  Tensor operator()(const Tensor& x) const {
    return network_.Wrap(network_.Plain(x, x.shape), x.shape);
  }

 private:
  Network& network_;
};

// With transformers' initialisation, and the configuration's epsilon.
Module WithConfig(const Module& root, const v1::Transformer& config);

Function ActivationOf(const v1::Transformer& config);

Tensor EmbeddingTable(const Module& module, const v1::Transformer& config, int64_t rows);
Tensor SelectRows(const Tensor& matrix, const Tensor& indices);
// The same, but as in nn.Embedding the padding token's row gets no gradient.
Tensor EmbedTokens(const Tensor& table, const v1::Transformer& config, const Tensor& tokens);
// A decoder's head: its own, or the table of its tokens.
Tensor HeadWeight(const Module& root, const v1::Transformer& config, const Tensor& table);

// From [tokens, heads, width] each to [tokens, features]. Where the network has a cache, the keys
// and values pass through it.
Tensor Attend(const v1::Transformer& config, const Tensor& queries, const Tensor& keys,
              const Tensor& values, const Spans& spans, int64_t window = 0);

}  // namespace lockstep::model::zoo
