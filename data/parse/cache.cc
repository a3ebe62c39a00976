#include "data/parse/cache.h"

#include <unistd.h>

#include <absl/strings/ascii.h>

#include "data/dataset.h"
#include "data/parse/python.h"
#include "data/stable_file.h"

namespace lockstep::data {
namespace {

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
  hash.Add(FormatOf(file)).Add(BytesOf(std::span<const uint8_t>(digest)));
  return absl::OkStatus();
}

absl::StatusOr<std::string> ParseOnce(const Path& cache, const Path& source,
                                      const std::function<absl::Status(Sha256&)>& inputs,
                                      const std::function<absl::Status(const Path&)>& write) {
  const auto find_key = [&]() -> absl::StatusOr<std::string> {
    Sha256 hash;
    for (const PythonSources& package : {TextSources(), TableSources()}) {
      for (const auto& [name, text] : package) hash.Add(text);
    }
    RETURN_IF_ERROR(inputs(hash));
    return hash.Finish();
  };
  ASSIGN_OR_RETURN(std::string key, find_key());
  const Path folder = cache / key;
  if (Exists(folder)) return key;

  RETURN_IF_ERROR(CreatePrivateFolder(cache));
  RemoveWhatIsUnused(cache);
  ASSIGN_OR_RETURN(const TemporaryFolder partial, TemporaryFolder::Create(cache / "partial-"));
  RETURN_IF_ERROR(write(partial.path()));
  if (find_key().value_or("") != key)
    return BadInput(source.string(), ": has changed while it was being read");
  for (const Path& file : Entries(partial.path())) {
    ASSIGN_OR_RETURN(const Descriptor written, OpenForReading(file));
    if (fsync(written.get()) != 0) return ErrnoStatus(file.string());
  }
  // Another process may have been quicker.
  const absl::Status moved = RenameDurably(partial.path(), folder);
  RETURN_IF_ERROR(Exists(folder) ? absl::OkStatus() : moved);
  return key;
}

absl::Status DamagedCache(const Path& folder) {
  return BadInput(folder.string(), ": is damaged; delete it, and submit the job again");
}

void MarkAsUsed(const Path& folder) {
  std::error_code ignored;
  std::filesystem::last_write_time(folder, std::filesystem::file_time_type::clock::now(), ignored);
}

}  // namespace lockstep::data
