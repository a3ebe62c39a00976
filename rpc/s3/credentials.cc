#include "rpc/s3/credentials.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "rpc/s3/xml.h"

namespace lockstep::rpc::s3 {
namespace {

std::string Trimmed(std::string_view text) { return std::string(absl::StripAsciiWhitespace(text)); }

absl::StatusOr<std::string> ReadToken(const Path& file) {
  const absl::StatusOr<std::string> text = ReadFile(file, 1 << 20);
  RETURN_IF_ERROR(AsBadInput(text.status()));
  return Trimmed(*text);
}

// They go into headers.
absl::StatusOr<Credentials> Checked(Credentials found) {
  for (std::string* part : {&found.access_key, &found.secret_key, &found.session_token}) {
    *part = Trimmed(*part);
    if (Printable(*part) != *part) return BadInput("the credentials hold control characters");
  }
  if (found.access_key.empty() || found.secret_key.empty())
    return BadInput("the credentials need both an access key and a secret key");
  return found;
}

// `field` gives the values of an answer.
template <class Field>
absl::StatusOr<Credentials> Temporary(const Field& field, const char* token) {
  Credentials found = {field("AccessKeyId"), field("SecretAccessKey"), field(token)};
  if (!absl::ParseTime(absl::RFC3339_full, field("Expiration"), &found.expiry, nullptr))
    return BadInput("the answer has no credentials with an expiry");
  return Checked(std::move(found));
}

absl::StatusOr<Credentials> FromWebIdentity(const Path& token_file, const std::string& role,
                                            const std::string& session, const Endpoint& sts,
                                            const RetryPolicy& policy) {
  ASSIGN_OR_RETURN(const std::string token, ReadToken(token_file));
  const std::string form =
      absl::StrCat("Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=", UriEncode(role),
                   "&RoleSessionName=", session.empty() ? "lockstep" : UriEncode(session),
                   "&WebIdentityToken=", UriEncode(token));
  const auto prepare = [&] {
    return Request{
        "POST", sts.ToString() + "/", {"content-type: application/x-www-form-urlencoded"}};
  };
  const absl::StatusOr<Response> response = Perform({.prepare = prepare, .body = form}, policy);
  if (const absl::Status& status = response.status(); !status.ok())
    return absl::Status(status.code(), absl::StrReplaceAll(status.message(), {{token, "..."}}));
  ASSIGN_OR_RETURN(const Xml root, Xml::Parse(response->body));
  const Xml& given = root["AssumeRoleWithWebIdentityResult"]["Credentials"];
  return Temporary([&](const char* name) { return given[name].text; }, "SessionToken");
}

absl::StatusOr<std::string> AskLocalService(const Request& request, const RetryPolicy& policy) {
  for (const std::string& header : request.headers) {
    if (Printable(header) != header) return BadInput("the token holds control characters");
  }
  ASSIGN_OR_RETURN(const Response response,
                   Perform({.prepare = [&] { return request; }, .avoids_proxy = true}, policy));
  return Trimmed(response.body);
}

absl::StatusOr<Credentials> FromJson(const std::string& text) {
  const nlohmann::json answer = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto field = [&](const char* name) {
    return answer.contains(name) && answer[name].is_string() ? answer[name].get<std::string>() : "";
  };
  return Temporary(field, "Token");
}

// ECS and EKS Pod Identity name their agent in the container's variables.
std::string ContainerUrl() {
  const std::string relative = Environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  return relative.starts_with('/') ? "http://169.254.170.2" + relative
                                   : Environment("AWS_CONTAINER_CREDENTIALS_FULL_URI");
}

absl::StatusOr<Credentials> FromContainer(const RetryPolicy& policy) {
  Request request = {"GET", ContainerUrl()};
  std::string token = Environment("AWS_CONTAINER_AUTHORIZATION_TOKEN");
  if (const Path file = Environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"); !file.empty()) {
    ASSIGN_OR_RETURN(token, ReadToken(file));
  }
  if (!token.empty()) request.headers.push_back("authorization: " + token);
  ASSIGN_OR_RETURN(const std::string answer, AskLocalService(request, policy));
  return FromJson(answer);
}

absl::StatusOr<Credentials> FromInstance(const RetryPolicy& policy) {
  const std::string given = Environment("AWS_EC2_METADATA_SERVICE_ENDPOINT");
  ASSIGN_OR_RETURN(const Endpoint service,
                   Endpoint::Parse(given.empty() ? "http://169.254.169.254" : given));
  ASSIGN_OR_RETURN(const std::string token,
                   AskLocalService({"PUT",
                                    service.ToString() + "/latest/api/token",
                                    {"x-aws-ec2-metadata-token-ttl-seconds: 60"}},
                                   policy));
  Request request = {"GET",
                     service.ToString() + "/latest/meta-data/iam/security-credentials/",
                     {"x-aws-ec2-metadata-token: " + token}};
  ASSIGN_OR_RETURN(const std::string role, AskLocalService(request, policy));
  request.url += UriEncode(role, "+=,@");
  ASSIGN_OR_RETURN(const std::string answer, AskLocalService(request, policy));
  return FromJson(answer);
}

absl::StatusOr<Credentials> FindCredentials(const Endpoint& sts, const RetryPolicy& policy) {
  if (Credentials given = {Environment("AWS_ACCESS_KEY_ID"), Environment("AWS_SECRET_ACCESS_KEY"),
                           Environment("AWS_SESSION_TOKEN")};
      !given.access_key.empty() || !given.secret_key.empty()) {
    return At("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", Checked(std::move(given)));
  }
  if (const Path file = Environment("AWS_WEB_IDENTITY_TOKEN_FILE"); !file.empty()) {
    return At("AWS_WEB_IDENTITY_TOKEN_FILE",
              FromWebIdentity(file, Environment("AWS_ROLE_ARN"),
                              Environment("AWS_ROLE_SESSION_NAME"), sts, policy));
  }
  ASSIGN_OR_RETURN(const Profile profile, Profile::Load());
  const std::string where = "the AWS profile " + Quoted(profile.name());
  if (const Path file = profile["web_identity_token_file"]; !file.empty()) {
    return At(where, FromWebIdentity(file, profile["role_arn"], profile["role_session_name"], sts,
                                     policy));
  }
  if (!profile["aws_access_key_id"].empty() && profile["role_arn"].empty()) {
    return At(where, Checked({profile["aws_access_key_id"], profile["aws_secret_access_key"],
                              profile["aws_session_token"]}));
  }
  for (const char* key : {"role_arn", "credential_process", "sso_session", "sso_start_url"}) {
    if (profile[key].empty()) continue;
    return BadInput(where, ": has ", key, ", which is not supported; set the variables that ",
                    "`aws configure export-credentials --format env` prints");
  }
  if (!ContainerUrl().empty()) return At("the container's credentials", FromContainer(policy));
  if (absl::EqualsIgnoreCase(Environment("AWS_EC2_METADATA_DISABLED"), "false"))
    return At("the instance's metadata", FromInstance(policy));
  return Credentials();
}

}  // namespace

absl::StatusOr<Credentials> CredentialCache::Get(RetryPolicy policy) {
  const absl::Time now = absl::Now();
  std::unique_lock lock(mutex_);
  if (now < renew_at_ && now < credentials_.expiry) return credentials_;
  // The other threads use the old ones meanwhile. A file of keys is read again after as long.
  renew_at_ = now + absl::Minutes(1);
  lock.unlock();
  policy.budget = {};
  absl::StatusOr<Credentials> found = FindCredentials(sts_, policy);
  lock.lock();
  if (found.ok()) {
    credentials_ = *found;
    if (found->expiry != absl::InfiniteFuture()) renew_at_ = now + (found->expiry - now) / 2;
  }
  if (found.ok() || now < credentials_.expiry) return credentials_;
  // It is not the object that is missing.
  return absl::IsNotFound(found.status()) ? AsBadInput(found.status()) : found.status();
}

void CredentialCache::Forget() {
  const std::scoped_lock lock(mutex_);
  renew_at_ = absl::InfinitePast();
}

}  // namespace lockstep::rpc::s3
