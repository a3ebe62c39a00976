#include "data/http.h"

#include <memory>

#include <absl/strings/ascii.h>
#include <curl/curl.h>

namespace lockstep::data {
namespace {

struct Transfer {
  const PendingFile& file;
  std::string name;
  const DownloadProgress& progress;
  absl::Status written;
  HttpHeaders headers;
};

size_t OnData(char* bytes, size_t /*one*/, size_t count, Transfer* transfer) {
  transfer->written = transfer->file.Append({bytes, count});
  return transfer->written.ok() ? count : 0;
}

size_t OnHeader(char* bytes, size_t /*one*/, size_t count, Transfer* transfer) {
  const std::string_view line(bytes, count);
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    transfer->headers.emplace(absl::AsciiStrToLower(line.substr(0, colon)),
                              absl::StripAsciiWhitespace(line.substr(colon + 1)));
  }
  return count;
}

int OnProgress(Transfer* transfer, curl_off_t total, curl_off_t bytes, curl_off_t /*to_send*/,
               curl_off_t /*sent*/) {
  return transfer->progress(transfer->name, bytes, total) ? 0 : 1;
}

// libcurl's own default lies in the build environment, which an installed program does not have.
std::string Authorities() {
  for (const char* variable : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (std::string bundle = Environment(variable); !bundle.empty()) return bundle;
  }
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (Exists(bundle)) return bundle;
  }
  return "";
}

}  // namespace

absl::StatusOr<HttpHeaders> HttpGet(const HttpRequest& request, const PendingFile& file,
                                    const DownloadProgress& progress) {
  Transfer transfer = {file, Path(request.url).filename(), progress};
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  std::string detail(CURL_ERROR_SIZE, '\0');
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 4L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1024L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, int64_t{request.patience_seconds});
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, curl_off_t{request.max_bytes});
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnData);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnProgress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (const std::string bundle = Authorities(); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  const CURLcode code = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.written);
  if (code == CURLE_ABORTED_BY_CALLBACK) return absl::CancelledError("the download was stopped");
  if (code == CURLE_OK) return transfer.headers;
  const char* cause = detail[0] != '\0' ? detail.c_str() : curl_easy_strerror(code);
  int64_t answer = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer);
  if (answer == 401 || answer == 403) return absl::PermissionDeniedError(cause);
  return answer == 404 ? absl::NotFoundError(cause) : absl::UnavailableError(cause);
}

}  // namespace lockstep::data
