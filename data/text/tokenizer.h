#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "data/parse/python.h"

namespace lockstep::data {

// Those that a tokenizer may have, in a model's repository or folder.
inline constexpr std::array kTokenizerFiles = {"tokenizer.json",
                                               "vocab.txt",
                                               "tokenizer_config.json",
                                               "special_tokens_map.json",
                                               "chat_template.jinja",
                                               "generation_config.json",
                                               "config.json"};

// Hugging Face's tokenizers and Jinja have no C interface, so they run in a Python process.
class Tokenizer {
 public:
  // Without a folder, each byte is a token.
  static absl::StatusOr<Tokenizer> Start(const Path& folder);

  bool has_template() const { return has_template_; }

  struct Prompt {
    std::vector<int32_t> tokens;
    // Those that end a generation.
    std::vector<int32_t> stop_tokens;
  };
  // For a `chat` the text is a user's turn, and the assistant's is begun after it.
  absl::StatusOr<Prompt> Encode(const std::string& text, bool chat);
  // What `tokens` add to the text, after the tokens `before`.
  absl::StatusOr<std::string> Decode(std::span<const int32_t> before,
                                     std::span<const int32_t> tokens);
  // Completes a copy of its files for transformers, for a model that has learnt `chats` or not.
  absl::Status Export(const Path& folder, bool chats);

  PythonProcess& python() { return python_; }

 private:
  Tokenizer(PythonProcess python, bool has_template)
      : python_(std::move(python)), has_template_(has_template) {}

  PythonProcess python_;
  bool has_template_;
};

// Turns tokens into text as they come. Each is decoded with a few before it, and not with all.
class StreamingDecoder {
 public:
  // The tokenizer must outlive it.
  StreamingDecoder(Tokenizer& tokenizer, std::span<const int32_t> before)
      : tokenizer_(tokenizer), context_(before.begin(), before.end()) {}

  // The text that has become final. It is empty while a character is incomplete.
  absl::StatusOr<std::string> Add(int32_t token);

 private:
  Tokenizer& tokenizer_;
  // The tokens of the latest text that was returned, and those since.
  std::vector<int32_t> context_;
  std::vector<int32_t> pending_;
};

}  // namespace lockstep::data
