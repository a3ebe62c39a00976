#include "data/text/tokenise.h"

#include <unistd.h>

#include <algorithm>

#include <absl/strings/ascii.h>
#include <nlohmann/json.hpp>

#include "base/sha256.h"
#include "data/names.h"
#include "data/text/token_set.h"
#include "data/text/tokenizer.h"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

// What says how the file is read: ".jsonl.gz". It is "" if nothing does.
std::string FormatOf(const Path& file) {
  const std::string name = absl::AsciiStrToLower(file.filename().string());
  for (std::string format : {".txt", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet"}) {
    if (name.ends_with(format)) return format;
    if (name.ends_with(format + ".gz") && format != ".parquet") return format + ".gz";
  }
  return "";
}

absl::Status HashContents(const Path& file, Sha256& hash) {
  FileHasher hasher(file.string(), Unwatched);
  StableFile stable;
  RETURN_IF_ERROR(stable.Open(file));
  ASSIGN_OR_RETURN(const Digest digest, stable.Hash(hasher));
  hasher.Save(/*complete=*/true);
  hash.Add(BytesOf(std::span<const uint8_t>(digest)));
  return absl::OkStatus();
}

absl::StatusOr<std::string> KeyOf(const Json& settings, const TokeniseOptions& options) {
  Sha256 hash;
  for (const auto& [name, text] : TokenizerSources()) hash.Add(text);
  hash.Add(settings.dump(-1, ' ', true, Json::error_handler_t::replace));
  for (const char* name : kTokenizerFiles) {
    if (options.tokenizer.empty() || !Exists(options.tokenizer / name)) continue;
    RETURN_IF_ERROR(HashContents(options.tokenizer / name, hash.Add(name)));
  }
  for (const std::vector<Path>* split : {&options.train, &options.eval}) {
    hash.Add("\n");
    for (const Path& file : *split) RETURN_IF_ERROR(HashContents(file, hash.Add(FormatOf(file))));
  }
  return hash.Finish();
}

void RemoveWhatIsUnused(const Path& cache) {
  for (const Path& entry : Entries(cache)) {
    std::error_code error;
    const auto age = std::filesystem::file_time_type::clock::now() -
                     std::filesystem::last_write_time(entry, error);
    // What is half removed must not pass for whole.
    if (const Path aside = Path(entry).replace_extension(".partial");
        !error && age > std::chrono::days(30) && RenameDurably(entry, aside).ok())
      std::filesystem::remove_all(aside, error);
  }
}

}  // namespace

absl::StatusOr<std::vector<Path>> ListTextFiles(const Path& path) {
  if (!Exists(path)) return BadInput(path.string(), ": does not exist");
  std::vector<Path> files = IsFolder(path) ? Entries(path) : std::vector{path};
  std::erase_if(files, [&](const Path& file) {
    return FormatOf(file).empty() || (file != path && (IsHidden(file) || IsFolder(file)));
  });
  if (files.empty()) {
    return BadInput(path.string(), IsFolder(path) ? ": holds no" : ": is not a",
                    " .txt, .jsonl, .json, .csv, .tsv or .parquet file");
  }
  return files;
}

absl::StatusOr<std::string> Tokenise(const v1::JobSpec& spec, const TokeniseOptions& options) {
  Json request = {{"do", "tokenise"},
                  {"causal", spec.task() == "causal_lm"},
                  {"max_length", spec.data().max_length()},
                  {"vocabulary", spec.model().transformer().vocab_size()},
                  {"text", spec.data().text()},
                  {"target", spec.data().target().empty() ? "" : spec.data().target(0)},
                  {"labelled", options.labelled},
                  {"classes", options.classes},
                  {"fixed_classes", options.fixed_classes}};
  ASSIGN_OR_RETURN(std::string key, KeyOf(request, options));
  const Path folder = TokensFolder(key);
  if (Exists(folder)) return key;

  RETURN_IF_ERROR(CreatePrivateFolder(folder.parent_path()));
  RemoveWhatIsUnused(folder.parent_path());
  ASSIGN_OR_RETURN(const TemporaryFolder partial,
                   TemporaryFolder::Create(folder.parent_path() / "partial-"));
  ASSIGN_OR_RETURN(Tokenizer tokenizer, Tokenizer::Start(options.tokenizer));
  const Json settings = request;
  request["folder"] = partial.path().string();
  for (const auto& [name, files] : {std::pair{"train", &options.train}, {"eval", &options.eval}}) {
    for (const Path& file : *files) request["files"][name].push_back(file.string());
  }
  RETURN_IF_ERROR(tokenizer.Ask(request, options.progress).status());
  if (KeyOf(settings, options).value_or("") != key)
    return BadInput(options.train[0].string(), ": has changed while it was being tokenised");
  for (const Path& file : Entries(partial.path())) {
    ASSIGN_OR_RETURN(const Descriptor written, OpenForReading(file));
    if (fsync(written.get()) != 0) return ErrnoStatus(file.string());
  }
  // Another process may have been quicker.
  const absl::Status moved = RenameDurably(partial.path(), folder);
  RETURN_IF_ERROR(Exists(folder) ? absl::OkStatus() : moved);
  return key;
}

}  // namespace lockstep::data
