#include "data/text/tokenizer.h"

#include <utility>

#include <nlohmann/json.hpp>

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

}  // namespace

absl::StatusOr<Tokenizer> Tokenizer::Start(const Path& folder) {
  ASSIGN_OR_RETURN(PythonProcess python, PythonProcess::Start({"_text", "text is tokenised",
                                                               "'tokenizers<1' jinja2 pyarrow"}));
  ASSIGN_OR_RETURN(const Json answer, python.Ask({{"folder", folder.string()}}));
  return Tokenizer(std::move(python), answer.value("has_template", false));
}

absl::StatusOr<Tokenizer::Prompt> Tokenizer::Encode(const std::string& text, bool chat) {
  ASSIGN_OR_RETURN(const Json answer,
                   python_.Ask({{"do", "encode"}, {"text", text}, {"chat", chat}}));
  return Prompt{answer.at("tokens"), answer.at("stop_tokens")};
}

absl::StatusOr<std::string> Tokenizer::Decode(std::span<const int32_t> before,
                                              std::span<const int32_t> tokens) {
  ASSIGN_OR_RETURN(const Json answer,
                   python_.Ask({{"do", "decode"}, {"before", before}, {"tokens", tokens}}));
  return answer.value("text", "");
}

absl::Status Tokenizer::Export(const Path& folder, bool chats) {
  return python_.Ask({{"do", "export"}, {"folder", folder.string()}, {"chat", chats}}).status();
}

absl::StatusOr<std::string> StreamingDecoder::Add(int32_t token) {
  pending_.push_back(token);
  ASSIGN_OR_RETURN(std::string text, tokenizer_.Decode(context_, pending_));
  if (text.empty() || text.ends_with("\uFFFD")) return "";
  context_ = std::exchange(pending_, {});
  return text;
}

}  // namespace lockstep::data
