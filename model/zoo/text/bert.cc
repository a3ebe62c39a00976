// Devlin et al., 2019: BERT. Sanh et al., 2019: DistilBERT. Liu et al., 2019: RoBERTa.

#include "model/zoo/text/parts.h"

namespace lockstep::model::zoo {
namespace {

// Of the modules of one layer.
struct Names {
  const char* layers;
  const char* query;
  const char* key;
  const char* value;
  const char* attention_output;
  const char* attention_norm;
  const char* intermediate;
  const char* output;
  const char* output_norm;
};

constexpr Names kBert = {
    "encoder.layer",        "attention.self.query",   "attention.self.key",
    "attention.self.value", "attention.output.dense", "attention.output.LayerNorm",
    "intermediate.dense",   "output.dense",           "output.LayerNorm"};
constexpr Names kDistilled = {"transformer.layer", "attention.q_lin",   "attention.k_lin",
                              "attention.v_lin",   "attention.out_lin", "sa_layer_norm",
                              "ffn.lin1",          "ffn.lin2",          "output_layer_norm"};

bool IsDistilled(const v1::Transformer& config) { return config.model_type() == "distilbert"; }

Tensor Embed(const Module& module, const v1::Transformer& config, const Text& text) {
  Tensor x = EmbedTokens(EmbeddingTable(module / "word_embeddings", config, config.vocab_size()),
                         config, text.tokens);
  const int64_t rows = config.max_position_embeddings();
  const Tensor positions = EmbeddingTable(module / "position_embeddings", config, rows);
  x = x +
      SelectRows(Slice(positions, 0, rows - ContextOf(config), ContextOf(config)), text.positions);
  if (!IsDistilled(config))
    x = x +
        Slice(EmbeddingTable(module / "token_type_embeddings", config, config.type_vocab_size()), 0,
              0, 1);
  return Dropout((module / "LayerNorm").LayerNorm(x), config.embedding_dropout());
}

// For some of the rows of `all`, each of which attends to its span of them.
Tensor Layer(const Module& layer, const v1::Transformer& config, const Tensor& rows,
             const Tensor& all, const Spans& spans) {
  const Names& names = IsDistilled(config) ? kDistilled : kBert;
  const Tensor attended = [&] {
    const Autocast autocast(*all.network);
    const auto project = [&](const char* name, const Tensor& x) {
      return Reshape((layer / name).Linear(x, x[1]), {x[0], config.num_attention_heads(), -1});
    };
    const Tensor x = autocast(all);
    const Tensor queries = project(names.query, rows.source == all.source ? x : rows);
    const Tensor keys = project(names.key, x);
    const Tensor values = project(names.value, x);
    layer.Enter();
    const Tensor mixed = Attend(config, queries, keys, values, spans);
    return Dropout((layer / names.attention_output).Linear(mixed, x[1]),
                   IsDistilled(config) ? 0 : config.hidden_dropout());
  }();
  const Tensor x = (layer / names.attention_norm).LayerNorm(rows + attended);
  const Tensor fed = [&] {
    const Autocast autocast(*all.network);
    const Tensor wide = Apply(ActivationOf(config),
                              (layer / names.intermediate).Linear(x, config.intermediate_size()));
    return Dropout((layer / names.output).Linear(wide, x[1]), config.hidden_dropout());
  }();
  return (layer / names.output_norm).LayerNorm(x + fed);
}

}  // namespace

Tensor Bert(const Module& root, const v1::Transformer& config, const Text& text,
            const Tensor& starts, int64_t classes) {
  const bool is_roberta = config.model_type().ends_with("roberta");
  const Module model = WithConfig(root, config);
  const Module body = model / (is_roberta ? "roberta" : config.model_type());
  const Module layers = body / (IsDistilled(config) ? kDistilled : kBert).layers;
  Tensor x = Embed(body / "embeddings", config, text);
  const int last = config.num_hidden_layers() - 1;
  for (int i = 0; i < last; ++i) x = Layer(layers / i, config, x, x, text.spans);
  // The head reads only each sample's first token, so the last layer computes no other.
  Network& network = *x.network;
  network.SetDtype(ops::DType::kI32);
  const Tensor spans = SelectRows(text.spans.rows, starts);
  network.SetDtype(ops::DType::kF32);
  x = Layer(layers / last, config, SelectRows(x, starts), x, {spans});

  const Autocast autocast(network);
  if (is_roberta) x = Dropout(x, config.classifier_dropout());
  const Module pooler = is_roberta            ? model / "classifier.dense"
                        : IsDistilled(config) ? model / "pre_classifier"
                                              : body / "pooler.dense";
  x = Apply(IsDistilled(config) ? kRelu : kTanh, pooler.AsNew().Linear(x, x[1]));
  return (model / HeadOf(config))
      .AsNew()
      .AsHead()
      .Linear(Dropout(x, config.classifier_dropout()), classes);
}

}  // namespace lockstep::model::zoo
