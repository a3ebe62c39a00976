#include "rpc/s3/signature.h"

#include <vector>

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <openssl/hmac.h>

#include "base/sha256.h"

namespace lockstep::rpc::s3 {
namespace {

std::string Hmac(std::string_view key, std::string_view text) {
  std::string digest(32, '\0');
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
       reinterpret_cast<const uint8_t*>(text.data()), text.size(),
       reinterpret_cast<uint8_t*>(digest.data()), nullptr);
  return digest;
}

}  // namespace

Request Sign(const Operation& operation, const Endpoint& bucket, std::string_view key,
             const std::string& region, const Credentials& credentials, absl::Time now) {
  const std::string path = absl::StrCat(bucket.path, "/", UriEncode(key, "/"));
  const std::string query =
      absl::StrJoin(operation.query, "&", [](std::string* out, const auto& parameter) {
        absl::StrAppend(out, UriEncode(parameter.first), "=", UriEncode(parameter.second));
      });
  Request request = {operation.method, absl::StrCat(bucket.scheme, "://", bucket.host, path,
                                                    query.empty() ? "" : "?", query)};
  if (credentials.access_key.empty()) return request;

  const std::string time = absl::FormatTime("%Y%m%dT%H%M%SZ", now, absl::UTCTimeZone());
  std::map<std::string, std::string> headers = {
      {"host", bucket.host}, {"x-amz-content-sha256", operation.sha256}, {"x-amz-date", time}};
  if (!credentials.session_token.empty())
    headers["x-amz-security-token"] = credentials.session_token;
  std::string canonical = absl::StrCat(operation.method, "\n", path, "\n", query, "\n");
  std::string names;
  for (const auto& [name, value] : headers) {
    absl::StrAppend(&canonical, name, ":", value, "\n");
    absl::StrAppend(&names, names.empty() ? "" : ";", name);
    request.headers.push_back(absl::StrCat(name, ": ", value));
  }
  absl::StrAppend(&canonical, "\n", names, "\n", operation.sha256);

  const std::string scope = absl::StrCat(time.substr(0, 8), "/", region, "/s3/aws4_request");
  std::string signing_key = "AWS4" + credentials.secret_key;
  for (const std::string_view part : absl::StrSplit(scope, '/'))
    signing_key = Hmac(signing_key, part);
  const std::string signature =
      Hmac(signing_key, absl::StrCat("AWS4-HMAC-SHA256\n", time, "\n", scope, "\n",
                                     Sha256().Add(canonical).Finish()));
  request.headers.push_back(absl::StrCat(
      "authorization: AWS4-HMAC-SHA256 Credential=", credentials.access_key, "/", scope,
      ",SignedHeaders=", names, ",Signature=", absl::BytesToHexString(signature)));
  return request;
}

}  // namespace lockstep::rpc::s3
