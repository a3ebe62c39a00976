#include "data/fetch/download.h"

#include <memory>
#include <string>
#include <vector>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "base/log.h"
#include "base/sha256.h"
#include "data/formats/archive.h"
#include "data/formats/gzip_reader.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxDatasetFileBytes = 256 << 20;
constexpr char kArchiveSuffix[] = ".tar.gz";
constexpr char kOfflineHint[] =
    "; or train offline on generated digits, with --set data.dataset=generated_digits";

absl::StatusOr<std::string> HashOfContents(const Path& path) {
  ASSIGN_OR_RETURN(GzipReader reader, GzipReader::Open(path));
  Sha256 hash;
  std::vector<uint8_t> buffer(1 << 20);
  for (int64_t total = 0; total <= kMaxDatasetFileBytes;) {
    ASSIGN_OR_RETURN(const int64_t count, reader.Read(buffer));
    if (count == 0) break;
    hash.Add({reinterpret_cast<const char*>(buffer.data()), static_cast<size_t>(count)});
    total += count;
  }
  return hash.Finish();
}

absl::Status Fetch(const std::string& url, const CatalogEntry::File& wanted, const Path& folder,
                   const Progress& progress) {
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::In(folder));
  const absl::Status got = HttpGet({.url = url,
                                    .max_bytes = kMaxDatasetFileBytes,
                                    .on_retry = [](const std::string& why) { Warn(why); }},
                                   file, progress)
                               .status();
  if (absl::IsNotFound(got) || absl::IsPermissionDenied(got))
    return absl::UnavailableError(got.message());
  RETURN_IF_ERROR(got);
  const bool archive = wanted.name.ends_with(kArchiveSuffix);
  const std::string sha256 =
      archive ? Sha256().Add(ReadFile(file.path(), kMaxDatasetFileBytes).value_or("")).Finish()
              : HashOfContents(file.path()).value_or("");
  if (sha256 != wanted.sha256) return absl::UnavailableError("the file has the wrong checksum");
  return archive ? Unpack(file.path(), folder / kUnpackedFolder)
                 : file.Commit(folder / wanted.name);
}

std::vector<std::string> Mirrors(const CatalogEntry& entry) {
  const std::string own = Environment("LOCKSTEP_DATA_MIRROR");
  if (own.empty()) return {entry.mirrors.begin(), entry.mirrors.end()};
  return {absl::StrCat(absl::StripSuffix(own, "/"), "/", entry.name, "/")};
}

}  // namespace

absl::Status Unpack(const Path& archive, const Path& folder) {
  ASSIGN_OR_RETURN(const TemporaryFolder partial,
                   TemporaryFolder::Create(folder.parent_path() / ".partial-"));
  const Path files = partial.path() / "files";
  RETURN_IF_ERROR(At(archive.string(), Extract(archive, files, Unwatched)));
  const std::vector<Path> entries = Entries(files);
  const bool wrapped = entries.size() == 1 && IsFolder(entries[0]);
  const absl::Status status = RenameDurably(wrapped ? entries[0] : files, folder);
  // Another process may have been quicker.
  return Exists(folder) ? absl::OkStatus() : status;
}

absl::Status Download(const CatalogEntry& entry, const Progress& progress) {
  const Path folder = CacheFolderOf(entry);
  RETURN_IF_ERROR(CreateFolders(folder));
  std::vector<std::string> failures;
  for (const std::string& mirror : Mirrors(entry)) {
    absl::Status status;
    for (const CatalogEntry::File& file : entry.files) {
      if (!status.ok() || Exists(folder / file.name)) continue;
      const std::string url = absl::StrCat(mirror, file.name);
      status = At(url, Fetch(url, file, folder, progress));
    }
    if (!absl::IsUnavailable(status)) return status;
    failures.emplace_back(status.message());
  }
  return BadInput("there is no copy of ", entry.name, " here, and it cannot be downloaded (",
                  absl::StrJoin(failures, "; "), "). Put its ",
                  entry.files.size() == 4 ? "four IDX" : "binary", " files in $LOCKSTEP_DATA_DIR/",
                  entry.name, " or in ", folder.string(),
                  entry.name == "mnist" ? kOfflineHint : "");
}

}  // namespace lockstep::data
