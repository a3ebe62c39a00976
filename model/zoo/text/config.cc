#include "model/zoo/text/config.h"

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "job/complete.h"
#include "model/zoo/settings.h"
#include "model/zoo/text/transformer.h"

namespace lockstep::model::zoo {
namespace {

// These say nothing of what training computes: they are of generation and other heads.
constexpr std::string_view kIgnoredTextKeys =
    "use_cache output_past n_ctx is_llama_config pretraining_tp max_window_layers "
    "no_rope_layer_interval reorder_and_upcast_attn summary_type summary_use_proj "
    "summary_activation summary_proj_to_labels summary_first_dropout qa_dropout tie_weights_ "
    "directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers "
    "pooler_size_per_head pooler_type unsloth_fixed unsloth_version";

void ReadActivation(Settings& from, const char* key, const char* usual, v1::Transformer& to) {
  std::string name = from.Take<std::string>(key, usual);
  if (name == "gelu_pytorch_tanh" || name == "gelu_fast") name = "gelu_new";
  if (name == "swish") name = "silu";
  Require(name == "silu" || name == "gelu" || name == "gelu_new" || name == "relu", key, ": ",
          Quoted(name), " is not supported");
  to.set_hidden_act(name);
}

void ReadSizes(Settings& from, const std::array<const char*, 4>& keys, v1::Transformer& to) {
  to.set_hidden_size(from.Size(keys[0]));
  to.set_num_hidden_layers(from.Size(keys[1]));
  to.set_num_attention_heads(from.Size(keys[2]));
  to.set_max_position_embeddings(from.Size(keys[3]));
  to.set_num_key_value_heads(to.num_attention_heads());
  to.set_head_dim(to.hidden_size() / to.num_attention_heads());
  Require(to.num_hidden_layers() <= 256 && to.hidden_size() <= 100'000,
          "is over the limits of 256 layers and 100,000 features");
}

constexpr std::array kUsualSizes = {"hidden_size", "num_hidden_layers", "num_attention_heads",
                                    "max_position_embeddings"};

void ReadGpt2(Settings& from, v1::Transformer& to) {
  ReadSizes(from, {"n_embd", "n_layer", "n_head", "n_positions"}, to);
  to.set_intermediate_size(from.Take("n_inner", 4 * to.hidden_size()));
  ReadActivation(from, "activation_function", "gelu_new", to);
  to.set_norm_eps(from.Take("layer_norm_epsilon", 1e-5));
  to.set_tie_word_embeddings(from.Take("tie_word_embeddings", true));
  to.set_embedding_dropout(from.Take("embd_pdrop", 0.1));
  to.set_hidden_dropout(from.Take("resid_pdrop", 0.1));
  to.set_attention_dropout(from.Take("attn_pdrop", 0.1));
  from.Expect("scale_attn_weights", true);
  from.Expect("scale_attn_by_inverse_layer_idx", false);
}

void ReadRope(Settings& from, v1::Transformer& to) {
  const double usual = to.model_type() == "smollm3" ? 2e6 : 1e4;
  to.set_rope_theta(from.Take("rope_theta", usual));
  from.Expect("rope_interleaved", false);
  from.Expect("partial_rotary_factor", 1);
  // transformers 5 has the second in place of the first, with the base in it.
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const std::optional<Json> given = from.Take<Json>(key);
    if (!given) continue;
    Settings rope(*given, absl::StrCat(key, "."));
    to.set_rope_theta(rope.Take("rope_theta", to.rope_theta()));
    rope.Expect("partial_rotary_factor", 1);
    const std::string kind = rope.Take("rope_type", rope.Take<std::string>("type", "default"));
    Require(kind == "default" || kind == "linear" || kind == "llama3", key,
            ".rope_type: ", Quoted(kind), " is not supported; only default, linear and llama3 are");
    if (kind != "default") {
      to.mutable_rope_scaling()->set_kind(kind);
      to.mutable_rope_scaling()->set_factor(rope.Take("factor", 0.));
    }
    if (kind == "llama3") {
      v1::RopeScaling& scaling = *to.mutable_rope_scaling();
      scaling.set_low_freq_factor(rope.Take("low_freq_factor", 0.));
      scaling.set_high_freq_factor(rope.Take("high_freq_factor", 0.));
      scaling.set_original_max_position_embeddings(rope.Size("original_max_position_embeddings"));
      Require(scaling.high_freq_factor() > scaling.low_freq_factor(), key,
              ".high_freq_factor: must be above low_freq_factor");
    }
    rope.RefuseUnknownKeys();
  }
  if (to.model_type() != "smollm3") return;
  const int interval = std::max(1, from.Take("no_rope_layer_interval", 4));
  const auto has_rope = from.Take<std::vector<int>>("no_rope_layers", {});
  for (int i = 0; i < to.num_hidden_layers(); ++i) {
    if (i < std::ssize(has_rope) ? has_rope[i] == 0 : (i + 1) % interval == 0)
      to.add_layers_without_rope(i);
  }
}

void ReadWindows(Settings& from, v1::Transformer& to) {
  const std::string& family = to.model_type();
  if (family == "llama") return;
  const int usual = from.Gives("sliding_window") || family == "smollm3" ? 0 : 4096;
  const int window = from.Take("sliding_window", usual);
  const bool slides = (family == "mistral" || from.Take("use_sliding_window", false)) && window > 0;
  const int first = family.starts_with("qwen") ? from.Take("max_window_layers", 28) : 0;
  const auto kinds =
      family == "mistral" ? std::nullopt : from.Take<std::vector<std::string>>("layer_types");
  Require(!kinds || std::ssize(*kinds) == to.num_hidden_layers(),
          "layer_types: must have one for each layer");
  for (int i = 0; i < to.num_hidden_layers(); ++i) {
    bool own = slides && i >= first &&
               (family != "smollm3" || std::ranges::count(to.layers_without_rope(), i) > 0);
    if (kinds) {
      own = (*kinds)[i] == "sliding_attention";
      Require(own ? slides : (*kinds)[i] == "full_attention", "layer_types: ", Quoted((*kinds)[i]),
              own ? " needs use_sliding_window and a sliding_window" : " is not supported");
    }
    if (own) to.add_layers_with_window(i);
  }
  if (!to.layers_with_window().empty()) to.set_sliding_window(window);
}

void ReadLlama(Settings& from, v1::Transformer& to) {
  const std::string family = to.model_type();
  ReadSizes(from, kUsualSizes, to);
  to.set_intermediate_size(from.Size("intermediate_size"));
  to.set_num_key_value_heads(family == "llama"
                                 ? from.Take("num_key_value_heads", to.num_attention_heads())
                                 : from.Size("num_key_value_heads"));
  Require(to.num_key_value_heads() > 0 && to.num_attention_heads() % to.num_key_value_heads() == 0,
          "num_key_value_heads: must divide num_attention_heads");
  to.set_head_dim(from.Take("head_dim", family == "qwen3" ? 128 : to.head_dim()));
  ReadActivation(from, "hidden_act", "silu", to);
  to.set_norm_eps(from.Take("rms_norm_eps", 1e-6));
  to.set_tie_word_embeddings(from.Take("tie_word_embeddings", family == "smollm3"));
  to.set_attention_dropout(from.Take("attention_dropout", 0.));
  if (family != "mistral" && family != "qwen2")
    to.set_attention_bias(from.Take("attention_bias", false));
  if (family == "llama" || family == "smollm3") to.set_mlp_bias(from.Take("mlp_bias", false));
  for (const char* key : {"attention_bias", "mlp_bias", "use_mrope"}) from.Expect(key, false);
  if (const int padding = from.Take("pad_token_id", -1); padding >= 0) to.set_pad_token_id(padding);
  ReadRope(from, to);
  ReadWindows(from, to);
}

void ReadBert(Settings& from, v1::Transformer& to) {
  ReadSizes(from, kUsualSizes, to);
  to.set_intermediate_size(from.Size("intermediate_size"));
  ReadActivation(from, "hidden_act", "gelu", to);
  to.set_norm_eps(from.Take("layer_norm_eps", 1e-12));
  to.set_type_vocab_size(from.Take("type_vocab_size", 2));
  to.set_pad_token_id(from.Take("pad_token_id", to.model_type() == "bert" ? 0 : 1));
  to.set_hidden_dropout(from.Take("hidden_dropout_prob", 0.1));
  to.set_embedding_dropout(to.hidden_dropout());
  to.set_attention_dropout(from.Take("attention_probs_dropout_prob", 0.1));
  to.set_classifier_dropout(from.Take("classifier_dropout", to.hidden_dropout()));
  from.Expect("position_embedding_type", "absolute");
}

void ReadDistilBert(Settings& from, v1::Transformer& to) {
  ReadSizes(from, {"dim", "n_layers", "n_heads", "max_position_embeddings"}, to);
  to.set_intermediate_size(from.Size("hidden_dim"));
  ReadActivation(from, "activation", "gelu", to);
  to.set_norm_eps(1e-12);
  to.set_pad_token_id(from.Take("pad_token_id", 0));
  to.set_hidden_dropout(from.Take("dropout", 0.1));
  to.set_embedding_dropout(to.hidden_dropout());
  to.set_attention_dropout(from.Take("attention_dropout", 0.1));
  to.set_classifier_dropout(from.Take("seq_classif_dropout", 0.2));
  from.Expect("sinusoidal_pos_embds", false);
}

}  // namespace

absl::StatusOr<Config> ReadConfig(std::string_view json) try {
  ASSIGN_OR_RETURN(Json parsed, ParseConfig(json));
  Settings from(std::move(parsed), "");
  Config config = {.classes = ReadClasses(from)};
  v1::Transformer& to = config.transformer;
  const std::string family = from.Take<std::string>("model_type", "");
  Require(!family.empty(),
          "has no model_type, so it is no language model's; a model of images needs model.arch");
  to.set_model_type(family);
  // The job's rules have the list of families, and come to that field first.
  if (absl::Status known = job::ApplyRules(to); known.message().starts_with("model_type"))
    return known;
  to.set_vocab_size(from.Size("vocab_size"));
  to.set_initializer_range(from.Take("initializer_range", 0.02));
  (family == "gpt2"         ? ReadGpt2
   : IsDecoder(to)          ? ReadLlama
   : family == "distilbert" ? ReadDistilBert
                            : ReadBert)(from, to);
  for (const char* key : {"is_decoder", "is_encoder_decoder", "add_cross_attention"})
    from.Expect(key, false);
  from.Expect("pruned_heads", Json::object());
  const std::string problem = from.Take<std::string>("problem_type", "single_label_classification");
  config.head_learnt_targets = problem == "multi_label_classification" || problem == "regression";
  Require(config.head_learnt_targets || problem == "single_label_classification",
          "problem_type: ", Quoted(problem), " is not supported");
  if (config.head_learnt_targets) config.classes.clear();
  from.RefuseUnknownKeys(absl::StrCat(kInAnyConfig, " ", kIgnoredTextKeys));
  Require(to.has_rope_theta() || to.hidden_size() % to.num_attention_heads() == 0,
          "its heads must divide its ", to.hidden_size(), " features");
  RETURN_IF_ERROR(job::ApplyRules(to));
  return config;
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

absl::StatusOr<std::string> ConfigAsTrained(std::string_view json, const v1::JobSpec& job,
                                            const std::vector<std::string>& classes) {
  RETURN_IF_ERROR(ReadConfig(json).status());
  // The keys keep their order.
  ASSIGN_OR_RETURN(auto config, ParseConfig<nlohmann::ordered_json>(json));
  config["architectures"] = {ClassOf(job.model().transformer())};
  config.erase("problem_type");
  if (job.task() == "regression") config["problem_type"] = "regression";
  if (job.task() == "multi_label") config["problem_type"] = "multi_label_classification";
  for (const char* key : {"dtype", "torch_dtype"}) config[key] = "float32";
  if (!classes.empty()) {
    for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels"}) config.erase(key);
  }
  for (size_t i = 0; i < classes.size(); ++i) {
    config["id2label"][absl::StrCat(i)] = classes[i];
    config["label2id"][classes[i]] = i;
  }
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace lockstep::model::zoo
