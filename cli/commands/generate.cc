#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/signals.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/model/inference.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "data/text/tokenizer.h"
#include "job/recipe.h"
#include "model/zoo/text/transformer.h"
#include "train/generate/generator.h"

namespace lockstep::cli {
namespace {

// Prints a growing text as it comes. A model's output must not steer the terminal.
class Stream {
 public:
  void Show(std::string_view text, bool is_final) {
    // The next token may complete a character.
    if (text.size() < shown_ || (!is_final && text.ends_with("\uFFFD"))) return;
    for (std::string_view rest = text.substr(std::exchange(shown_, text.size())); !rest.empty();) {
      const size_t plain = std::min(rest.find_first_of("\n\t"), rest.size());
      std::fputs(absl::StrCat(Printable(rest.substr(0, plain)), rest.substr(plain, 1)).c_str(),
                 stdout);
      rest.remove_prefix(std::min(plain + 1, rest.size()));
    }
    std::fflush(stdout);
  }

 private:
  size_t shown_ = 0;
};

absl::Status CheckPrompt(std::span<const int32_t> tokens, const v1::Transformer& config) {
  if (tokens.empty()) return BadInput("--prompt: has no tokens to continue");
  if (std::ranges::max(tokens) >= config.vocab_size())
    return BadInput("--prompt: has a token beyond the model's vocabulary");
  if (std::ssize(tokens) < model::zoo::ContextOf(config)) return absl::OkStatus();
  return BadInput("--prompt: has ", Count(std::ssize(tokens), "token"),
                  ", and the model has positions for ", WithCommas(model::zoo::ContextOf(config)));
}

}  // namespace

Result Generate(const ModelOptions& options, const GenerateOptions& wanted) {
  ASSIGN_OR_RETURN(TrainedModel trained, TrainedModel::Load(options));
  if (!job::IsCausalLm(trained.spec()))
    return BadInput("generate: needs a job whose task is causal_lm; a classifier has `predict`");
  ASSIGN_OR_RETURN(auto tokenizer, data::Tokenizer::Start(trained.language()->tokenizer));
  const bool chat =
      wanted.chat.value_or(trained.trained_on_chats().value_or(tokenizer.has_template()));
  ASSIGN_OR_RETURN(const auto prompt, At("--prompt", tokenizer.Encode(wanted.prompt, chat)));
  const v1::Transformer& config = trained.spec().model().transformer();
  RETURN_IF_ERROR(CheckPrompt(prompt.tokens, config));
  const int64_t most = std::min<int64_t>(wanted.max_tokens,
                                         model::zoo::ContextOf(config) - std::ssize(prompt.tokens));

  ASSIGN_OR_RETURN(const model::Program program, trained.AsTrained());
  ASSIGN_OR_RETURN(const auto backend, OpenDevice(trained));
  ASSIGN_OR_RETURN(const auto state, LoadState(trained, program, *backend));
  train::Generator generator(program, *backend, *state, std::ssize(prompt.tokens) + most);
  RandomStream random(wanted.seed, 0);
  const auto before = std::span(prompt.tokens).last(std::min<size_t>(prompt.tokens.size(), 16));
  std::vector<int32_t> tokens;
  std::string text;
  Stream stream;
  data::StreamingDecoder decoder(tokenizer, before);
  while (std::ssize(tokens) < most) {
    if (StopRequested()) return absl::CancelledError("stopped");
    ASSIGN_OR_RETURN(const std::vector<float> logits,
                     generator.Append(tokens.empty() ? std::span(prompt.tokens)
                                                     : std::span<const int32_t>(tokens).last(1)));
    const int32_t next = train::ChooseToken(logits, wanted.temperature, random);
    if (std::ranges::count(prompt.stop_tokens, next) > 0) break;
    tokens.push_back(next);
    if (options.json) continue;
    ASSIGN_OR_RETURN(const std::string added, decoder.Add(next));
    stream.Show(text += added, /*is_final=*/false);
  }
  ASSIGN_OR_RETURN(text, tokenizer.Decode(before, tokens));
  if (!options.json) stream.Show(text, /*is_final=*/true);
  Print(options.json ? GenerationJson(text, tokens, std::ssize(tokens) < most) : "");
  return Exit::kDone;
}

}  // namespace lockstep::cli
