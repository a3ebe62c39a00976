#include "rpc/s3/transport.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <random>
#include <thread>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <curl/curl.h>

#include "base/text.h"
#include "rpc/ca_bundle.h"
#include "rpc/s3/xml.h"

namespace lockstep::rpc::s3 {
namespace {

constexpr size_t kMaxAnswerBytes = 16 << 20;

using Handle = std::unique_ptr<CURL, decltype([](CURL* curl) { curl_easy_cleanup(curl); })>;

// One try at a call.
class Attempt {
 public:
  // `delivered` counts the bytes that the sink has taken.
  Attempt(const Call& call, const RetryPolicy& policy, int64_t& delivered)
      : call_(call), policy_(policy), delivered_(delivered) {}

  CURLcode Run(const Request& request) {
    // A handle keeps its connections open.
    thread_local Handle spare;
    Handle handle = spare ? std::move(spare) : Handle(curl_easy_init());
    curl_ = handle.get();
    curl_slist* headers = curl_slist_append(nullptr, "Expect:");
    for (const std::string& header : request.headers)
      headers = curl_slist_append(headers, header.c_str());
    curl_easy_setopt(curl_, CURLOPT_HTTPHEADER, headers);
    SetOptions(request);
    const CURLcode code = curl_easy_perform(curl_);
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &response.status);
    curl_easy_reset(curl_);
    curl_slist_free_all(headers);
    spare = std::move(handle);
    return code;
  }

  std::string Cause(CURLcode code) const {
    if (stalled_) return "no answer for " + FormatSeconds(Seconds(policy_.timeout));
    return detail_[0] != '\0' ? detail_.c_str() : curl_easy_strerror(code);
  }

  Response response;
  // On this side, where another attempt would not help.
  absl::Status fault;

 private:
  int64_t BytesToSend() const {
    return call_.slice.file != nullptr ? call_.slice.bytes : std::ssize(call_.body);
  }

  void SetOptions(const Request& request) {
    curl_easy_setopt(curl_, CURLOPT_URL, request.url.c_str());
    curl_easy_setopt(curl_, CURLOPT_CUSTOMREQUEST, request.method.c_str());
    if (request.method == "HEAD") curl_easy_setopt(curl_, CURLOPT_NOBODY, 1L);
    if (request.method == "PUT" || request.method == "POST") {
      curl_easy_setopt(curl_, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(curl_, CURLOPT_INFILESIZE_LARGE, curl_off_t{BytesToSend()});
    }
    curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, detail_.data());
    curl_easy_setopt(curl_, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl_, CURLOPT_HTTP_VERSION, int64_t{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(curl_, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl_, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl_, CURLOPT_UPLOAD_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl_, CURLOPT_CONNECTTIMEOUT, 5L);
    curl_easy_setopt(curl_, CURLOPT_READFUNCTION, Give);
    curl_easy_setopt(curl_, CURLOPT_READDATA, this);
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, Take);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl_, CURLOPT_HEADERFUNCTION, TakeHeader);
    curl_easy_setopt(curl_, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(curl_, CURLOPT_XFERINFOFUNCTION, Watch);
    curl_easy_setopt(curl_, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 0L);
    if (call_.avoids_proxy) curl_easy_setopt(curl_, CURLOPT_PROXY, "");
    if (!policy_.ca_bundle.empty()) {
      curl_easy_setopt(curl_, CURLOPT_CAINFO, policy_.ca_bundle.c_str());
      curl_easy_setopt(curl_, CURLOPT_CAPATH, nullptr);
    }
  }

  static size_t Give(char* bytes, size_t /*one*/, size_t room, Attempt* self) {
    const FileSlice& slice = self->call_.slice;
    const auto wanted = std::min<size_t>(room, self->BytesToSend() - self->sent_);
    const ssize_t count =
        slice.file == nullptr
            ? static_cast<ssize_t>(self->call_.body.copy(bytes, wanted, self->sent_))
            : pread(slice.file->get(), bytes, wanted, slice.offset + self->sent_);
    if (count < 0 || (count == 0 && wanted > 0)) {
      self->fault = count < 0 ? ErrnoStatus("cannot read") : absl::AbortedError("the file shrank");
      return CURL_READFUNC_ABORT;
    }
    self->sent_ += count;
    self->moved_at_ = Now();
    return count;
  }

  static size_t Take(char* bytes, size_t /*one*/, size_t count, Attempt* self) {
    self->fault = self->Deliver({bytes, count});
    self->moved_at_ = Now();
    return self->fault.ok() ? count : 0;
  }

  absl::Status Deliver(std::string_view bytes) {
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &response.status);
    if (!call_.sink || response.status / 100 != 2) {
      response.body += bytes;
      if (response.body.size() <= kMaxAnswerBytes) return absl::OkStatus();
      return BadInput("the answer is over ", FormatBytes(kMaxAnswerBytes));
    }
    // A server that ignores the range sends all again.
    const int64_t at = (response.status == 206 ? resumed_at_ : 0) + received_;
    received_ += std::ssize(bytes);
    bytes.remove_prefix(std::min<size_t>(bytes.size(), delivered_ - at));
    delivered_ += std::ssize(bytes);
    return bytes.empty() ? absl::OkStatus() : call_.sink(bytes);
  }

  static size_t TakeHeader(char* bytes, size_t /*one*/, size_t count, Attempt* self) {
    const std::string_view line(bytes, count);
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      self->response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
          absl::StripAsciiWhitespace(line.substr(colon + 1));
    }
    self->moved_at_ = Now();
    return count;
  }

  static int Watch(Attempt* self, curl_off_t /*to_receive*/, curl_off_t /*received*/,
                   curl_off_t /*to_send*/, curl_off_t /*sent*/) {
    if (self->policy_.stop()) self->fault = absl::CancelledError("stopped");
    self->stalled_ = Now() - self->moved_at_ > self->policy_.timeout;
    return self->stalled_ || !self->fault.ok() ? 1 : 0;
  }

  const Call& call_;
  const RetryPolicy& policy_;
  int64_t& delivered_;
  const int64_t resumed_at_ = delivered_;
  CURL* curl_ = nullptr;
  std::string detail_ = std::string(CURL_ERROR_SIZE, '\0');
  int64_t sent_ = 0;
  int64_t received_ = 0;
  Instant moved_at_ = Now();
  bool stalled_ = false;
};

absl::StatusCode CodeOf(const Response& response) {
  using enum absl::StatusCode;
  const int64_t status = response.status;
  for (const char* passing : {"RequestTimeout", "IncompleteBody", "XAmzContentSHA256Mismatch",
                              "OperationAborted", "IDPCommunicationError", "Throttling"}) {
    if (response.code == passing) return kUnavailable;
  }
  if (status == 507) return kResourceExhausted;
  if (status / 100 == 2 || status == 408 || status == 429 || (status >= 500 && status != 501))
    return kUnavailable;
  if (status == 412 || response.code == "NoSuchUpload") return kAborted;
  if (status == 404 && response.code != "NoSuchBucket") return kNotFound;
  return status == 401 || status == 403 ? kPermissionDenied : kInvalidArgument;
}

// Fills in the code. A slow operation may fail after its status of 200.
absl::Status StatusOfResponse(const Request& request, Response& response) {
  const bool succeeded = response.status / 100 == 2;
  if (succeeded && request.method != "POST") return absl::OkStatus();
  const absl::StatusOr<Xml> root = Xml::Parse(response.body);
  if (succeeded && (!root.ok() || root->name != "Error")) return root.status();
  std::string cause = absl::StrCat("HTTP ", response.status);
  if (root.ok()) {
    // The rest of it may repeat the request's headers, and so a session token.
    const Xml& error = root->name == "Error" ? *root : (*root)["Error"];
    response.code = error["Code"].text;
    if (!response.code.empty())
      absl::StrAppend(&cause, " ", response.code, " (", error["Message"].text, ")");
  }
  return {CodeOf(response), Printable(cause)};
}

bool IsFaultOfSetUp(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
         code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL;
}

// A call, through all of its attempts.
class RetryLoop {
 public:
  RetryLoop(const Call& call, const RetryPolicy& policy) : call_(call), policy_(policy) {}

  absl::StatusOr<Response> Run() {
    Instant deadline = Now() + policy_.budget;
    for (int failures = 1;; ++failures) {
      const int64_t before = delivered_;
      absl::StatusOr<Response> response = Try();
      if (response.ok() || !is_transient_) return response;
      if (delivered_ > before) {
        failures = 1;
        deadline = Now() + policy_.budget;
      }
      const bool absent = !has_been_answered && !policy_.waits_for_server && failures == 3;
      if (absent || Now() >= deadline) return response;
      RETURN_IF_ERROR(Pause(failures, deadline));
    }
  }

 private:
  absl::StatusOr<Response> Try() {
    absl::StatusOr<Request> request = call_.prepare();
    is_transient_ = absl::IsUnavailable(request.status());
    RETURN_IF_ERROR(request.status());
    if (delivered_ > 0) {
      request->headers.push_back(absl::StrCat("range: bytes=", delivered_, "-"));
      const auto is_condition = [](const std::string& it) { return it.starts_with("if-match:"); };
      if (!etag_.empty() && std::ranges::none_of(request->headers, is_condition))
        request->headers.push_back("if-match: " + etag_);
    }
    Attempt attempt(call_, policy_, delivered_);
    const CURLcode code = attempt.Run(*request);
    RETURN_IF_ERROR(attempt.fault);
    Response& response = attempt.response;
    if (response.status != 0) has_been_answered = true;
    if (response.status / 100 == 2 && etag_.empty()) etag_ = response.Header("etag");
    if (IsFaultOfSetUp(code)) return BadInput(attempt.Cause(code));
    // A refusal may come before all is sent, and then breaks the connection.
    if (code != CURLE_OK && response.status < 300) {
      is_transient_ = true;
      return absl::UnavailableError(attempt.Cause(code));
    }
    absl::Status status = StatusOfResponse(*request, response);
    if (status.ok()) return std::move(response);
    is_transient_ = absl::IsUnavailable(status) ||
                    (call_.recover && recoveries_++ < 2 && call_.recover(response));
    return status;
  }

  // With jitter, so that a cluster's workers do not all come back at once.
  absl::Status Pause(int failures, Instant deadline) const {
    thread_local std::minstd_rand random(std::random_device{}());
    const double most = std::min(0.1 * (1 << std::min(failures, 10)), Seconds(policy_.timeout) / 4);
    const Duration pause = FromSeconds(std::uniform_real_distribution(most / 2, most)(random));
    for (const Instant end = std::min(deadline, Now() + pause); Now() < end;) {
      if (policy_.stop()) return absl::CancelledError("stopped");
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return absl::OkStatus();
  }

  static inline std::atomic<bool> has_been_answered = false;

  const Call& call_;
  const RetryPolicy& policy_;
  int64_t delivered_ = 0;
  std::string etag_;
  int recoveries_ = 0;
  // Of the last failure.
  bool is_transient_ = false;
};

}  // namespace

std::string Response::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

absl::StatusOr<RetryPolicy> RetryPolicy::Usual() {
  double seconds = 30;
  const std::string given = Environment("LOCKSTEP_S3_TIMEOUT");
  const bool is_valid =
      given.empty() || (absl::SimpleAtod(given, &seconds) && seconds >= 1 && seconds <= 3600);
  if (!is_valid) {
    return BadInput("LOCKSTEP_S3_TIMEOUT: expected seconds from 1 to 3600, but found ",
                    Quoted(given));
  }
  const std::string bundle = Environment("AWS_CA_BUNDLE");
  return RetryPolicy{.timeout = FromSeconds(seconds),
                     .budget = FromSeconds(4 * seconds),
                     .ca_bundle = bundle.empty() ? SystemCaBundle() : bundle};
}

absl::StatusOr<Response> Perform(const Call& call, const RetryPolicy& policy) {
  return RetryLoop(call, policy).Run();
}

std::string UriEncode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("-._~", c) || absl::StrContains(kept, c)) {
      encoded += c;
    } else {
      absl::StrAppendFormat(&encoded, "%%%02X", static_cast<uint8_t>(c));
    }
  }
  return encoded;
}

}  // namespace lockstep::rpc::s3
