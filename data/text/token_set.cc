#include "data/text/token_set.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>

#include <google/protobuf/json/json.h>

#include "base/random.h"
#include "base/text.h"
#include "data/parse/cache.h"

namespace lockstep::data {
namespace {

constexpr int64_t kEntryBytes = 20;
constexpr int64_t kMaxSamples = 2'000'000'000;
constexpr int64_t kMaxHeldOutByDefault = 1000;

absl::StatusOr<v1::Tokens> ReadManifest(const Path& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file, 256 << 20));
  v1::Tokens manifest;
  if (!google::protobuf::json::JsonStringToMessage(text, &manifest).ok() ||
      manifest.format_version() != 1 || manifest.classes_size() > kMaxClasses)
    return BadInput(file.string(), ": is damaged, or from a later version of lockstep");
  return manifest;
}

int64_t HeldOut(const v1::DataSpec& spec, int64_t samples) {
  const double share = spec.has_holdout() ? spec.holdout() : kDefaultHoldout;
  if (share == 0) return 0;
  const int64_t most = spec.has_holdout() ? samples : kMaxHeldOutByDefault;
  return std::min({std::max<int64_t>(1, std::llround(share * static_cast<double>(samples))), most,
                   samples - 1});
}

}  // namespace

Path TokensFolder(const std::string& name) { return CacheFolder() / "tokens" / name; }

absl::Status TokenSet::Files::Open(const std::string& name) {
  RETURN_IF_ERROR(tokens.Open(folder / (name + "-tokens.bin")));
  RETURN_IF_ERROR(index.Open(folder / (name + "-index.bin")));
  RETURN_IF_ERROR(origins.Open(folder / (name + "-origins.bin")));
  if (split.samples() < 1 || split.samples() > kMaxSamples || split.longest() < 1 ||
      index.bytes() != split.samples() * kEntryBytes || tokens.bytes() / 4 != split.tokens())
    return DamagedCache(folder);
  return absl::OkStatus();
}

absl::StatusOr<Splits> OpenTokens(const v1::DataSpec& spec) {
  const Path folder = TokensFolder(spec.tokens());
  ASSIGN_OR_RETURN(v1::Tokens read, ReadManifest(folder / "tokens.json"));
  MarkAsUsed(folder);
  const auto manifest = std::make_shared<const v1::Tokens>(std::move(read));
  const auto open =
      [&](const std::string& name,
          const v1::Tokens::Split& split) -> absl::StatusOr<std::shared_ptr<TokenSet::Files>> {
    auto files = std::make_shared<TokenSet::Files>(folder, manifest, split);
    RETURN_IF_ERROR(files->Open(name));
    return files;
  };
  Splits splits = {.on_disk = true, .real_folders = {RealPath(folder)}};
  if (manifest->targets().empty())
    splits.class_names.assign(manifest->classes().begin(), manifest->classes().end());
  for (const std::string& note : manifest->notes() | std::views::take(16))
    splits.notes.push_back(note.substr(0, 2000));
  ASSIGN_OR_RETURN(const auto train, open("train", manifest->train()));
  const int64_t held = manifest->has_eval() ? 0 : HeldOut(spec, manifest->train().samples());
  splits.train_tokens.reset(new TokenSet(train, {held, spec.holdout_seed()}));
  splits.eval_tokens = splits.train_tokens;
  splits.has_holdout = held > 0;
  if (held > 0) splits.eval_tokens.reset(new TokenSet(train, {held, spec.holdout_seed(), true}));
  if (!manifest->has_eval()) return splits;
  ASSIGN_OR_RETURN(const auto eval, open("eval", manifest->eval()));
  splits.eval_tokens.reset(new TokenSet(eval, {}));
  return splits;
}

int64_t TokenSet::size() const {
  return holdout_.is_this ? holdout_.samples : files_->split.samples() - holdout_.samples;
}

double TokenSet::mean_length() const {
  return static_cast<double>(files_->split.tokens()) / static_cast<double>(files_->split.samples());
}

int64_t TokenSet::PlaceInFiles(int64_t index) const {
  const int64_t all = files_->split.samples();
  const int64_t blocks = holdout_.samples;
  if (blocks == 0 || manifest().windows()) return holdout_.is_this ? all - blocks + index : index;
  const auto held_in = [&](int64_t block) {
    const Range own = EvenPart(all, blocks, block);
    RandomStream random(holdout_.seed, StreamId(Purpose::kHoldOut, 0), 0,
                        static_cast<uint32_t>(block));
    return own.begin + random.Below(static_cast<uint32_t>(own.size()));
  };
  if (holdout_.is_this) return held_in(index);
  // It comes after each held sample that has at most `index` others before it.
  const auto numbers = std::views::iota(int64_t{0}, blocks);
  return index + (std::ranges::partition_point(
                      numbers, [&](int64_t block) { return held_in(block) - block <= index; }) -
                  numbers.begin());
}

absl::StatusOr<TokenSet::Entry> TokenSet::EntryOf(int64_t index) const {
  ASSIGN_OR_RETURN(const std::string bytes,
                   files_->index.Read(PlaceInFiles(index) * kEntryBytes, kEntryBytes));
  Entry entry{};
  std::memcpy(&entry, bytes.data(), kEntryBytes);
  if (entry.start < 0 || entry.size < 0 || entry.size > longest() || entry.learnt < 0 ||
      entry.learnt > entry.size || entry.start > files_->split.tokens() - entry.size ||
      entry.label < 0 || entry.label >= std::max(1, manifest().classes_size()))
    return BadInput(files_->index.path().string(), ": is damaged");
  return entry;
}

absl::StatusOr<std::vector<uint32_t>> TokenSet::TokensOf(const Entry& entry) const {
  ASSIGN_OR_RETURN(const std::string bytes,
                   files_->tokens.Read(4 * entry.start, 4 * int64_t{entry.size}));
  std::vector<uint32_t> tokens(entry.size);
  std::ranges::copy(bytes, reinterpret_cast<char*>(tokens.data()));
  return tokens;
}

TokenSet::Origin TokenSet::OriginOf(int64_t index) const {
  Origin origin{};
  if (const auto bytes =
          files_->origins.Read(PlaceInFiles(index) * int64_t{sizeof origin}, sizeof origin);
      bytes.ok())
    std::memcpy(&origin, bytes->data(), sizeof origin);
  return origin;
}

std::string TokenSet::NameOf(int64_t index) const {
  const auto [file, line] = OriginOf(index);
  return absl::StrCat(manifest().windows() ? "window " : "line ", line,
                      file > 0 ? absl::StrCat(" of file ", int64_t{file} + 1) : "");
}

absl::Status TokenSet::Hash(FileHasher& files, Sha256& hash) {
  hash.Add(
      absl::StrCat(size(), " of tokens, without ", holdout_.samples, " by ", holdout_.seed, "\n"));
  for (StableFile* file : {&files_->tokens, &files_->index}) {
    ASSIGN_OR_RETURN(const Digest digest, file->Hash(files));
    hash.Add(BytesOf(std::span<const uint8_t>(digest)));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data
