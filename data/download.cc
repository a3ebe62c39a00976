#include "data/download.h"

#include <memory>
#include <string>
#include <vector>

#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <curl/curl.h>

#include "base/sha256.h"
#include "data/gzip_reader.h"

namespace lockstep::data {
namespace {

constexpr int64_t kMaxFileBytes = 256 << 20;

struct Transfer {
  const PendingFile& file;
  std::string_view name;
  const DownloadProgress& progress;
  absl::Status written;
};

size_t OnData(char* bytes, size_t /*one*/, size_t count, Transfer* transfer) {
  transfer->written = transfer->file.Append({bytes, count});
  return transfer->written.ok() ? count : 0;
}

int OnProgress(Transfer* transfer, curl_off_t total, curl_off_t bytes, curl_off_t /*to_send*/,
               curl_off_t /*sent*/) {
  return transfer->progress(transfer->name, bytes, total) ? 0 : 1;
}

absl::Status Get(const std::string& url, Transfer transfer) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  std::string detail(CURL_ERROR_SIZE, '\0');
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 4L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 15L);
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, curl_off_t{kMaxFileBytes});
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnData);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnProgress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (const std::string bundle = Environment("SSL_CERT_FILE"); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
  const CURLcode code = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.written);
  if (code == CURLE_ABORTED_BY_CALLBACK) return absl::CancelledError("the download was stopped");
  if (code == CURLE_OK) return absl::OkStatus();
  return absl::UnavailableError(detail[0] != '\0' ? detail.c_str() : curl_easy_strerror(code));
}

absl::StatusOr<std::string> HashOfContents(const Path& path) {
  ASSIGN_OR_RETURN(GzipReader reader, GzipReader::Open(path));
  Sha256 hash;
  std::vector<uint8_t> buffer(1 << 20);
  for (int64_t total = 0; total <= kMaxFileBytes;) {
    ASSIGN_OR_RETURN(const int64_t count, reader.Read(buffer));
    if (count == 0) break;
    hash.Add({reinterpret_cast<const char*>(buffer.data()), static_cast<size_t>(count)});
    total += count;
  }
  return hash.Finish();
}

absl::Status Fetch(const std::string& url, const CatalogEntry::File& wanted, const Path& folder,
                   const DownloadProgress& progress) {
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::In(folder));
  RETURN_IF_ERROR(Get(url, {file, wanted.name, progress}));
  if (HashOfContents(file.path()).value_or("") != wanted.sha256) {
    return absl::UnavailableError("the file has the wrong checksum");
  }
  return file.Commit(folder / wanted.name);
}

std::vector<std::string> Mirrors(const CatalogEntry& entry) {
  const std::string own = Environment("LOCKSTEP_DATA_MIRROR");
  if (own.empty()) return {entry.mirrors.begin(), entry.mirrors.end()};
  return {absl::StrCat(absl::StripSuffix(own, "/"), "/", entry.name, "/")};
}

}  // namespace

absl::Status Download(const CatalogEntry& entry, const DownloadProgress& progress) {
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
                  absl::StrJoin(failures, "; "), "). Put its four IDX files in $LOCKSTEP_DATA_DIR/",
                  entry.name, " or in ", folder.string());
}

}  // namespace lockstep::data
