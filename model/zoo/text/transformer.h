#pragma once

#include <optional>
#include <string>

#include "lockstep/v1/job_spec.pb.h"
#include "model/layers/module.h"

// Language models, with transformers' names for their tensors. They work on [tokens, features], in
// which a shard's samples lie end to end.
namespace lockstep::model::zoo {

// Which tokens each query sees.
struct Spans {
  Tensor rows;
  // If not 0, the queries are all of the shard's tokens, and no sample has more than this.
  int64_t longest = 0;
  // Where samples share tokens, the token of each key that the spans count.
  std::optional<Tensor> key_rows;
};

// Each has a row for each token, in int32, as job::TextFields describes.
struct Text {
  Tensor tokens;
  Tensor positions;
  Spans spans;
};

struct Decoded {
  // [tokens, features]
  Tensor hidden;
  // [vocabulary, features]
  Tensor head;
};

// Whether it is causal. Otherwise it is an encoder, which classifies.
bool IsDecoder(const v1::Transformer& config);
// The longest text that it has positions for.
int64_t ContextOf(const v1::Transformer& config);
// transformers' class for it.
std::string ClassOf(const v1::Transformer& config);
// An encoder's last linear layer.
std::string HeadOf(const v1::Transformer& config);
// As Program::Source::own_name.
std::string OwnName(const v1::Transformer& config, const std::string& published);

Decoded Gpt2(const Module& root, const v1::Transformer& config, const Text& text);
// Mistral, Qwen2, Qwen3 and SmolLM too.
Decoded Llama(const Module& root, const v1::Transformer& config, const Text& text);
// DistilBERT and RoBERTa too. It gives logits for the samples that begin at `starts`.
Tensor Bert(const Module& root, const v1::Transformer& config, const Text& text,
            const Tensor& starts, int64_t classes);

}  // namespace lockstep::model::zoo
