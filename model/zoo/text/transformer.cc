#include "model/zoo/text/transformer.h"

#include <algorithm>
#include <map>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

namespace lockstep::model::zoo {
namespace {

struct TextFamily {
  // The module that holds all but the head.
  std::string body;
  std::string transformers_class;
};

const TextFamily& FamilyOf(const v1::Transformer& config) {
  static const std::map<std::string, TextFamily> families = {
      {"gpt2", {"transformer", "GPT2LMHeadModel"}},
      {"llama", {"model", "LlamaForCausalLM"}},
      {"mistral", {"model", "MistralForCausalLM"}},
      {"qwen2", {"model", "Qwen2ForCausalLM"}},
      {"qwen3", {"model", "Qwen3ForCausalLM"}},
      {"smollm3", {"model", "SmolLM3ForCausalLM"}},
      {"bert", {"bert", "BertForSequenceClassification"}},
      {"distilbert", {"distilbert", "DistilBertForSequenceClassification"}},
      {"roberta", {"roberta", "RobertaForSequenceClassification"}},
      {"xlm-roberta", {"roberta", "XLMRobertaForSequenceClassification"}}};
  return families.at(config.model_type());
}

}  // namespace

bool IsDecoder(const v1::Transformer& config) {
  return !absl::StrContains(config.model_type(), "bert");
}

int64_t ContextOf(const v1::Transformer& config) {
  // RoBERTa counts its positions from just after its padding token.
  const bool skips = FamilyOf(config).body == "roberta";
  return config.max_position_embeddings() - (skips ? int64_t{config.pad_token_id()} + 1 : 0);
}

std::string ClassOf(const v1::Transformer& config) { return FamilyOf(config).transformers_class; }

std::string HeadOf(const v1::Transformer& config) {
  return FamilyOf(config).body == "roberta" ? "classifier.out_proj" : "classifier";
}

std::string OwnName(const v1::Transformer& config, const std::string& published) {
  const auto starts = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](auto it) { return published.starts_with(it); });
  };
  const std::string& body = FamilyOf(config).body;
  // The heads of pre-training, and a copy of a tied one.
  if (IsDecoder(config) ? config.tie_word_embeddings() && starts({"lm_head."})
                        : starts({"cls.", "vocab_", "lm_head."}))
    return "";
  if (starts({"lm_head.", "classifier.", "pre_classifier."})) return published;
  // A file of the body alone does not name it, and the oldest have TensorFlow's words.
  std::string name = absl::StrReplaceAll(
      (starts({body + "."}) ? "" : body + ".") + published,
      {{"LayerNorm.gamma", "LayerNorm.weight"}, {"LayerNorm.beta", "LayerNorm.bias"}});
  // Buffers that follow from the configuration.
  for (const char* ending :
       {".attn.bias", ".attn.masked_bias", ".position_ids", ".token_type_ids", ".inv_freq"}) {
    if (name.ends_with(ending)) return "";
  }
  return name.starts_with("roberta.pooler.") ? "" : name;
}

}  // namespace lockstep::model::zoo
