#include "data/fetch/http.h"

#include <algorithm>
#include <memory>
#include <thread>

#include <absl/strings/ascii.h>
#include <curl/curl.h>

#include "base/clock.h"
#include "base/text.h"
#include "rpc/ca_bundle.h"

namespace lockstep::data {
namespace {

constexpr int kMaxRetries = 5;
constexpr int64_t kLongestPauseSeconds = 300;

struct Transfer {
  const PendingFile& file;
  std::string name;
  const Progress& progress;
  CURL* curl = nullptr;
  absl::Status written;
  HttpHeaders headers;
  // Bytes in the file, and those that were there when this attempt began.
  int64_t stored = 0;
  int64_t resumed_at = 0;
  // Bytes received in this attempt.
  int64_t received = 0;
};

int64_t ResponseCode(CURL* curl) {
  int64_t response = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response);
  return response;
}

// A server that ignores the range sends all again.
int64_t StartOf(const Transfer& transfer) {
  return ResponseCode(transfer.curl) == 206 ? transfer.resumed_at : 0;
}

size_t OnData(char* bytes, size_t /*one*/, size_t count, Transfer* transfer) {
  const int64_t at = StartOf(*transfer) + transfer->received;
  transfer->received += static_cast<int64_t>(count);
  const std::string_view fresh =
      std::string_view(bytes, count).substr(std::min<size_t>(count, transfer->stored - at));
  transfer->stored += std::ssize(fresh);
  transfer->written = transfer->file.Append(fresh);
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
  const int64_t start = StartOf(*transfer);
  return transfer->progress(transfer->name, start + bytes, total > 0 ? start + total : 0) ? 0 : 1;
}

// An absent server or an unknown host is not worth waiting for.
bool IsRetryable(CURLcode code, const Transfer& transfer) {
  const int64_t response = ResponseCode(transfer.curl);
  if (code == CURLE_HTTP_RETURNED_ERROR)
    return response == 429 || response == 500 || (response >= 502 && response <= 504);
  return transfer.stored > 0 && code != CURLE_FILESIZE_EXCEEDED;
}

CURLcode PerformWithRetries(const HttpRequest& request, Transfer& transfer, const char* detail) {
  for (int failures = 0;; ++failures) {
    const CURLcode code = curl_easy_perform(transfer.curl);
    // libcurl limits each attempt, and not their sum.
    if (transfer.stored > request.max_bytes) return CURLE_FILESIZE_EXCEEDED;
    if (code == CURLE_OK || code == CURLE_ABORTED_BY_CALLBACK || !transfer.written.ok())
      return code;
    if (transfer.stored > transfer.resumed_at + (1 << 20)) failures = 0;
    curl_off_t asked = 0;
    curl_easy_getinfo(transfer.curl, CURLINFO_RETRY_AFTER, &asked);
    if (!IsRetryable(code, transfer) || failures == kMaxRetries || asked > kLongestPauseSeconds)
      return code;
    const double pause = asked > 0 ? static_cast<double>(asked) : 0.25 * (1 << failures);
    if (request.on_retry)
      request.on_retry(
          absl::StrCat(transfer.name, ": ", detail, "; trying again in ", FormatSeconds(pause)));
    for (const Instant end = Now() + FromSeconds(pause); Now() < end;) {
      if (!transfer.progress(transfer.name, 0, 0)) return CURLE_ABORTED_BY_CALLBACK;
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    transfer.resumed_at = transfer.stored;
    transfer.received = 0;
    if (transfer.stored == 0) transfer.headers.clear();
    if (transfer.stored > 0)
      curl_easy_setopt(transfer.curl, CURLOPT_RANGE, absl::StrCat(transfer.stored, "-").c_str());
  }
}

}  // namespace

absl::StatusOr<HttpHeaders> HttpGet(const HttpRequest& request, const PendingFile& file,
                                    const Progress& progress) {
  Transfer transfer = {file, Path(request.url).filename(), progress};
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = transfer.curl = handle.get();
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
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, int64_t{request.timeout_seconds});
  curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, curl_off_t{request.max_bytes});
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnData);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnProgress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (const std::string bundle = rpc::SystemCaBundle(); !bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  }
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  const CURLcode code = PerformWithRetries(request, transfer, detail.data());
  RETURN_IF_ERROR(transfer.written);
  if (code == CURLE_ABORTED_BY_CALLBACK) return absl::CancelledError("the download was stopped");
  if (code == CURLE_OK) return transfer.headers;
  const char* cause = detail[0] != '\0' ? detail.c_str() : curl_easy_strerror(code);
  const int64_t response = ResponseCode(curl);
  if (response == 401 || response == 403) return absl::PermissionDeniedError(cause);
  return response == 404 ? absl::NotFoundError(cause) : absl::UnavailableError(cause);
}

}  // namespace lockstep::data
