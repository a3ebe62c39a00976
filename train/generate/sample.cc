#include "train/generate/sample.h"

#include <algorithm>

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "base/text.h"
#include "data/text/token_set.h"
#include "job/recipe.h"
#include "model/zoo/text/transformer.h"
#include "train/generate/generator.h"

namespace lockstep::train {
namespace {

using data::TokenSet;

constexpr int kUsualTokens = 32;
// Of a text that has no prompt of its own.
constexpr int64_t kOpening = 16;

absl::StatusOr<std::vector<int32_t>> FindPrompt(const TokenSet& set) {
  for (int64_t index = 0; index < std::min<int64_t>(set.size(), 100); ++index) {
    ASSIGN_OR_RETURN(const TokenSet::Entry entry, set.EntryOf(index));
    if (entry.learnt == 0) continue;
    ASSIGN_OR_RETURN(const std::vector<uint32_t> tokens, set.TokensOf(entry));
    int64_t size =
        std::ranges::find_if(tokens, [](uint32_t it) { return it < TokenSet::kNotLearnt; }) -
        tokens.begin();
    if (size == 0) size = std::min(kOpening, CeilDiv(entry.size, 2));
    std::vector<int32_t> prompt(size);
    for (int64_t i = 0; i < size; ++i)
      prompt[i] = static_cast<int32_t>(tokens[i] & ~TokenSet::kNotLearnt);
    return prompt;
  }
  return std::vector<int32_t>();
}

std::string TextOf(const v1::Tokens& manifest, std::span<const int32_t> tokens) {
  constexpr size_t kLongest = 4000;
  std::string bytes;
  for (const int32_t token : tokens) {
    if (token < manifest.pieces_size()) bytes += manifest.pieces(token).substr(0, 256);
  }
  bytes.erase(0, bytes.size() - std::min(bytes.size(), kLongest));
  return absl::StrJoin(absl::StrSplit(bytes, '\n'), "\n",
                       [](std::string* out, std::string_view line) { *out += Printable(line); });
}

}  // namespace

absl::StatusOr<std::optional<v1::Sample>> GenerateSample(const Setup& setup, ops::Backend& backend,
                                                         const ModelState& state) {
  const v1::JobSpec& spec = setup.spec;
  const int64_t wanted =
      spec.eval().has_sample_tokens() ? spec.eval().sample_tokens() : kUsualTokens;
  if (!job::IsCausalLm(spec) || !job::IsTracked(spec) || wanted == 0) return std::nullopt;
  const v1::Tokens& manifest = setup.splits.eval_tokens->manifest();
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, FindPrompt(*setup.splits.eval_tokens));
  const int64_t start = std::ssize(tokens);
  const int64_t end = std::min(start + wanted, model::zoo::ContextOf(spec.model().transformer()));
  if (start == 0) return std::nullopt;
  Generator generator(setup.program, backend, state, end);
  RandomStream unused(0, 0);
  for (size_t fed = 0; std::ssize(tokens) < end;) {
    ASSIGN_OR_RETURN(
        const std::vector<float> logits,
        generator.Append(std::span(tokens).subspan(std::exchange(fed, tokens.size()))));
    const int32_t next = ChooseToken(logits, 0, unused);
    if (std::ranges::count(manifest.stop_tokens(), next) > 0) break;
    tokens.push_back(next);
  }
  v1::Sample sample;
  sample.set_prompt(TextOf(manifest, std::span(tokens).first(start)));
  sample.set_text(TextOf(manifest, std::span(tokens).subspan(start)));
  return sample;
}

}  // namespace lockstep::train
