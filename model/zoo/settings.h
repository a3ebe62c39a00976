#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <nlohmann/json.hpp>

#include "base/json_limits.h"
#include "base/status.h"
#include "base/text.h"
#include "model/tensor.h"

// Reading a config.json.
namespace lockstep::model::zoo {

// Not ordered_json, which takes quadratic time in an object's keys.
using Json = nlohmann::json;

// What transformers may write for any model, and which says nothing of what training computes.
inline constexpr std::string_view kInAnyConfig =
    "architectures transformers_version transformers.js_config dtype torch_dtype name_or_path "
    "return_dict output_attentions output_hidden_states torchscript use_bfloat16 "
    "gradient_checkpointing chunk_size_feed_forward tokenizer_class prefix finetuning_task "
    "task_specific_params bos_token_id eos_token_id eos_token_ids sep_token_id pad_token_id "
    "decoder_start_token_id label2id num_labels tie_word_embeddings max_length min_length "
    "do_sample early_stopping num_beams temperature top_k top_p repetition_penalty "
    "length_penalty no_repeat_ngram_size num_return_sequences";

template <class Tree = Json>
absl::StatusOr<Tree> ParseConfig(std::string_view text) try {
  RETURN_IF_ERROR(At("is not JSON that can be read", CheckJsonLimits(text)));
  return Tree::parse(text);
} catch (const std::exception& error) {
  return BadInput("is not JSON that can be read: ", Printable(error.what()));
}

// One object of the file. Each key is taken out as it is read, so that what is left can be refused.
// Faults throw a ShapeError.
class Settings {
 public:
  Settings(Json json, std::string prefix) : json_(std::move(json)), prefix_(std::move(prefix)) {
    Require(json_.is_object(), prefix_, "must be an object");
  }

  bool Gives(const char* key) const { return json_.contains(key); }

  template <class T>
  std::optional<T> Take(const char* key) try {
    const Json value = json_.value(key, Json());
    json_.erase(key);
    if (value.is_null()) return std::nullopt;
    if constexpr (std::is_same_v<T, int>) {
      Require(value.is_number_integer() && std::abs(value.get<double>()) < 0x1p31, prefix_, key,
              ": must be a whole number");
    }
    return value.get<T>();
  } catch (const Json::exception&) {
    throw ShapeError(prefix_, key, ": has the wrong type");
  }

  template <class T>
  T Take(const char* key, T otherwise) {
    return Take<T>(key).value_or(std::move(otherwise));
  }

  int Size(const char* key) {
    const int size = Take(key, 0);
    Require(size > 0, prefix_, key, ": is required, and must be above 0");
    return size;
  }

  // For a setting of which only this value is implemented.
  void Expect(const char* key, const Json& only) {
    const Json value = Take(key, only);
    Require(value == only, prefix_, key, ": ", Printable(value.dump().substr(0, 60)),
            " is not supported; only ", only.dump(), " is");
  }

  void RefuseUnknownKeys(std::string_view harmless = "") const {
    const std::set<std::string> known = absl::StrSplit(harmless, ' ');
    std::vector<std::string> unknown;
    for (const auto& [key, value] : json_.items()) {
      if (!known.contains(key) && !key.starts_with('_') && !value.is_null())
        unknown.push_back(prefix_ + Printable(key.substr(0, 60)));
    }
    Require(unknown.empty(), FirstFew(unknown), unknown.size() == 1 ? ": is" : ": are",
            " not supported");
  }

 private:
  Json json_;
  std::string prefix_;
};

// The names of a classifier's outputs, if `id2label` gives any.
inline std::vector<std::string> ReadClasses(Settings& from) {
  const auto names = from.Take<std::map<std::string, std::string>>("id2label", {});
  std::vector<std::string> classes;
  while (names.contains(absl::StrCat(classes.size())))
    classes.push_back(names.at(absl::StrCat(classes.size())));
  // transformers makes these up.
  return classes.empty() || classes[0] == "LABEL_0" ? std::vector<std::string>() : classes;
}

}  // namespace lockstep::model::zoo
