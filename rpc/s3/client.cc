#include "rpc/s3/client.h"

#include <algorithm>
#include <mutex>

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <curl/curl.h>

#include "rpc/s3/credentials.h"
#include "rpc/s3/parts.h"
#include "rpc/s3/xml.h"

namespace lockstep::rpc::s3 {
namespace {

std::string Unquoted(std::string_view etag) { return absl::StrReplaceAll(etag, {{"\"", ""}}); }

// As in a form.
std::string DecodeKey(std::string key) {
  std::ranges::replace(key, '+', ' ');
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, key.c_str(), static_cast<int>(key.size()), &size), curl_free);
  return {decoded.get(), static_cast<size_t>(size)};
}

absl::StatusOr<Object> ListedObject(const Xml& entry, bool encoded, const std::string& prefix) {
  const std::string key = encoded ? DecodeKey(entry["Key"].text) : entry["Key"].text;
  Object object = {.etag = Unquoted(entry["ETag"].text)};
  absl::Time modified;
  if (!key.starts_with(prefix) || !absl::SimpleAtoi(entry["Size"].text, &object.bytes) ||
      object.bytes < 0 ||
      !absl::ParseTime(absl::RFC3339_full, entry["LastModified"].text, &modified, nullptr)) {
    return BadInput("the store's listing has a malformed entry");
  }
  object.name = key.substr(prefix.size());
  object.modified = absl::ToDoubleSeconds(modified - absl::UnixEpoch());
  return object;
}

}  // namespace

struct Client::Shared {
  explicit Shared(Config given) : config(std::move(given)), credentials(config.OfSts()) {}

  std::string RegionOf(const std::string& bucket) {
    const std::scoped_lock lock(mutex);
    return regions.try_emplace(bucket, config.region).first->second;
  }

  bool Recover(const std::string& bucket, const Response& refusal) {
    if (refusal.code == "ExpiredToken" || refusal.code == "InvalidAccessKeyId") {
      credentials.Forget();
      return true;
    }
    const std::string region = refusal.Header("x-amz-bucket-region");
    if (refusal.status > 400 || !IsRegion(region)) return false;
    const std::scoped_lock lock(mutex);
    regions[bucket] = region;
    return true;
  }

  const Config config;
  CredentialCache credentials;
  std::mutex mutex;
  // By bucket.
  std::map<std::string, std::string> regions;
};

absl::StatusOr<Client> Client::Create() {
  ASSIGN_OR_RETURN(Config config, Config::Load());
  ASSIGN_OR_RETURN(RetryPolicy policy, RetryPolicy::Usual());
  if (!config.ca_bundle.empty()) policy.ca_bundle = config.ca_bundle;
  return Client(std::make_shared<Shared>(std::move(config)), std::move(policy));
}

std::string Client::endpoint() const {
  return shared_->config.s3.host.empty() ? "" : shared_->config.s3.ToString();
}

absl::StatusOr<Request> Client::Sign(const S3Url& url, const Operation& operation) const {
  ASSIGN_OR_RETURN(const Credentials credentials, shared_->credentials.Get(policy_));
  const std::string region = shared_->RegionOf(url.bucket);
  return s3::Sign(operation, shared_->config.OfBucket(url.bucket, region), url.key, region,
                  credentials, absl::Now());
}

absl::StatusOr<Response> Client::Send(const S3Url& url, const Operation& operation, Call call,
                                      const std::string& header) const {
  const S3Url target = operation.query.contains("list-type") ? S3Url{url.bucket} : url;
  bool is_anonymous = false;
  call.prepare = [&]() -> absl::StatusOr<Request> {
    ASSIGN_OR_RETURN(Request request, Sign(target, operation));
    is_anonymous = request.headers.empty();
    if (!header.empty()) request.headers.push_back(header);
    return request;
  };
  call.recover = [&](const Response& refusal) { return shared_->Recover(url.bucket, refusal); };
  absl::StatusOr<Response> response = At(url.ToString(), Perform(call, policy_));
  if (!is_anonymous || !absl::IsPermissionDenied(response.status())) return response;
  return absl::PermissionDeniedError(absl::StrCat(
      response.status().message(), "; there are no credentials: set AWS_ACCESS_KEY_ID and ",
      "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or for an instance's role ",
      "AWS_EC2_METADATA_DISABLED=false"));
}

absl::StatusOr<Response> Client::SendSlice(const S3Url& url, Operation operation,
                                           const FileSlice& slice) const {
  Sha256 hash;
  RETURN_IF_ERROR(ReadSlice(slice, policy_.stop, [&](std::string_view piece) { hash.Add(piece); }));
  operation.sha256 = hash.Finish();
  return Send(url, operation, {.slice = slice});
}

absl::StatusOr<Object> Client::Head(const S3Url& url) const {
  ASSIGN_OR_RETURN(const Response response, Send(url, {"HEAD"}));
  Object object = {.etag = Unquoted(response.Header("etag")),
                   .modified = ParseHttpDate(response.Header("last-modified"))};
  if (absl::SimpleAtoi(response.Header("content-length"), &object.bytes)) return object;
  return BadInput(url.ToString(), ": the store does not give its size");
}

absl::Status Client::List(const S3Url& prefix,
                          const std::function<absl::Status(Object)>& take) const {
  Operation operation = {
      "GET", {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix.Prefix()}}};
  while (true) {
    ASSIGN_OR_RETURN(const Response response, Send(prefix, operation));
    const Xml page = Xml::Parse(response.body).value_or(Xml());
    if (page.name != "ListBucketResult")
      return BadInput(prefix.ToString(), ": the endpoint does not answer as an S3 store");
    const bool encoded = page["EncodingType"].text == "url";
    for (const Xml& entry : page.children) {
      if (entry.name != "Contents") continue;
      ASSIGN_OR_RETURN(Object object,
                       At(prefix.ToString(), ListedObject(entry, encoded, prefix.Prefix())));
      RETURN_IF_ERROR(take(std::move(object)));
    }
    if (page["IsTruncated"].text != "true") return absl::OkStatus();
    const std::string& next = page["NextContinuationToken"].text;
    if (std::exchange(operation.query["continuation-token"], next) == next || next.empty())
      return BadInput(prefix.ToString(), ": the store does not give the listing's next page");
  }
}

absl::Status Client::Get(const S3Url& url, const std::string& etag, const ByteSink& sink) const {
  return Send(url, {"GET"}, {.sink = sink}, etag.empty() ? "" : "if-match: \"" + etag + "\"")
      .status();
}

absl::StatusOr<Response> Client::Get(const S3Url& url) const { return Send(url, {"GET"}); }

absl::StatusOr<std::string> Client::Put(const S3Url& url, std::string_view bytes) const {
  ASSIGN_OR_RETURN(const Response response,
                   Send(url, {"PUT", {}, Sha256().Add(bytes).Finish()}, {.body = bytes}));
  return Unquoted(response.Header("etag"));
}

absl::StatusOr<std::string> Client::Put(const S3Url& url, const Descriptor& file,
                                        int64_t bytes) const {
  if (bytes <= PartBytes(bytes)) {
    ASSIGN_OR_RETURN(const Response response, SendSlice(url, {"PUT"}, {&file, 0, bytes}));
    return Unquoted(response.Header("etag"));
  }
  ASSIGN_OR_RETURN(const std::string upload, BeginUpload(url));
  const auto send = [&](int number, const FileSlice& part, const RetryPolicy& policy) {
    return With(policy).SendSlice(url, PutPart(upload, number, ""), part);
  };
  const absl::StatusOr<std::vector<std::string>> etags = SendParts(file, bytes, policy_, send);
  absl::StatusOr<std::string> etag =
      etags.ok() ? CompleteUpload(url, upload, *etags) : etags.status();
  if (!etag.ok()) AbortUpload(url, upload).IgnoreError();
  return etag;
}

absl::Status Client::Delete(const S3Url& url) const {
  const absl::Status status = Send(url, {"DELETE"}).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::StatusOr<std::string> Client::BeginUpload(const S3Url& url) const {
  ASSIGN_OR_RETURN(const Response response, Send(url, {"POST", {{"uploads", ""}}}));
  ASSIGN_OR_RETURN(const Xml answer, Xml::Parse(response.body));
  return answer["UploadId"].text;
}

Operation Client::PutPart(const std::string& upload, int number, const std::string& sha256) {
  return {"PUT", {{"partNumber", absl::StrCat(number)}, {"uploadId", upload}}, sha256};
}

absl::StatusOr<std::string> Client::CompleteUpload(const S3Url& url, const std::string& upload,
                                                   const std::vector<std::string>& etags) const {
  std::string body = R"(<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)";
  for (size_t i = 0; i < etags.size(); ++i) {
    absl::StrAppend(&body, "<Part><PartNumber>", i + 1, "</PartNumber><ETag>", EscapeXml(etags[i]),
                    "</ETag></Part>");
  }
  body += "</CompleteMultipartUpload>";
  // Some stores are silent while they join the parts.
  RetryPolicy longer = policy_;
  longer.timeout *= 1 + std::ssize(etags) / 100;
  ASSIGN_OR_RETURN(
      const Response response,
      With(longer).Send(url, {"POST", {{"uploadId", upload}}, Sha256().Add(body).Finish()},
                        {.body = body}, "content-type: application/xml"));
  ASSIGN_OR_RETURN(const Xml answer, Xml::Parse(response.body));
  return Unquoted(answer["ETag"].text);
}

absl::Status Client::AbortUpload(const S3Url& url, const std::string& upload) const {
  const RetryPolicy brief = {
      .timeout = std::chrono::seconds(1), .budget = {}, .ca_bundle = policy_.ca_bundle};
  const absl::Status status = With(brief).Send(url, {"DELETE", {{"uploadId", upload}}}).status();
  return absl::IsAborted(status) ? absl::OkStatus() : status;
}

double ParseHttpDate(const std::string& text) {
  return static_cast<double>(std::max<time_t>(0, curl_getdate(text.c_str(), nullptr)));
}

}  // namespace lockstep::rpc::s3
