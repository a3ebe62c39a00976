#include "rpc/s3/config.h"

#include <algorithm>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "base/file.h"
#include "base/text.h"

namespace lockstep::rpc::s3 {
namespace {

using Section = std::map<std::string, std::string>;
using Sections = std::map<std::string, Section>;

// AWS's dialect of INI, in which indented keys belong to an empty key above them.
absl::StatusOr<Sections> ReadSections(const char* variable, const char* usual_name) {
  const Path home = Environment("HOME");
  std::string file = Environment(variable);
  if (file.empty()) file = home / ".aws" / usual_name;
  if (file.starts_with("~/")) file = home / file.substr(2);
  Sections sections;
  if (std::error_code ignored; !std::filesystem::is_regular_file(file, ignored)) return sections;
  const absl::StatusOr<std::string> text = ReadFile(file, 16 << 20);
  RETURN_IF_ERROR(AsBadInput(text.status()));
  Section* section = nullptr;
  std::string parent;
  int number = 0;
  for (const std::string_view raw : absl::StrSplit(*text, '\n')) {
    ++number;
    const std::string_view line = absl::StripAsciiWhitespace(raw);
    if (line.empty() || line[0] == '#' || line[0] == ';') continue;
    if (line[0] == '[') {
      section = &sections[std::string(line.substr(1, line.find(']') - 1))];
      parent.clear();
      continue;
    }
    const size_t equals = line.find_first_of("=:");
    if (section == nullptr || equals == std::string_view::npos)
      return BadInput(file, ":", number, ": expected [a section], or key = value within one");
    const std::string key =
        absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(0, equals)));
    const std::string_view value = absl::StripAsciiWhitespace(line.substr(equals + 1));
    if (!absl::ascii_isspace(raw[0])) parent = value.empty() ? key + "." : "";
    (*section)[parent + key] = value;
  }
  return sections;
}

std::string FirstSet(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

absl::StatusOr<Endpoint> EndpointOf(const std::string& service, const Profile& profile) {
  const std::string own = "AWS_ENDPOINT_URL_" + absl::AsciiStrToUpper(service);
  for (const auto& [source, text] : {std::pair{own, Environment(own.c_str())},
                                     {"AWS_ENDPOINT_URL", Environment("AWS_ENDPOINT_URL")},
                                     {"endpoint_url", profile[service + ".endpoint_url"]},
                                     {"endpoint_url", profile["endpoint_url"]}}) {
    if (!text.empty()) return At(source, Endpoint::Parse(text));
  }
  return Endpoint();
}

std::string AwsHost(std::string_view service, const std::string& region) {
  return absl::StrCat(service, ".", region, ".amazonaws.com",
                      region.starts_with("cn-") ? ".cn" : "");
}

bool IsHostLabel(std::string_view text) {
  return !text.empty() && text.size() <= 63 && std::ranges::all_of(text, [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-';
  });
}

}  // namespace

bool IsRegion(std::string_view text) { return IsHostLabel(absl::AsciiStrToLower(text)); }

absl::StatusOr<Endpoint> Endpoint::Parse(std::string_view text) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(absl::StripSuffix(text, "/"), absl::MaxSplits("://", 1));
  const auto& [scheme, rest] = parts;
  const size_t slash = std::min(rest.find('/'), rest.size());
  if ((scheme != "http" && scheme != "https") || slash == 0 ||
      rest.find_first_of("@?# ") != std::string::npos || Printable(rest) != rest) {
    return BadInput("expected https://HOST[:PORT] or http://HOST[:PORT], without credentials");
  }
  return Endpoint{scheme, rest.substr(0, slash), rest.substr(slash)};
}

absl::StatusOr<Profile> Profile::Load() {
  ASSIGN_OR_RETURN(Sections config, ReadSections("AWS_CONFIG_FILE", "config"));
  ASSIGN_OR_RETURN(Sections secrets, ReadSections("AWS_SHARED_CREDENTIALS_FILE", "credentials"));
  Profile profile;
  const std::string& name = profile.name_ =
      FirstSet({Environment("AWS_PROFILE"), Environment("AWS_DEFAULT_PROFILE"), "default"});
  if (name != "default" && !secrets.contains(name) && !config.contains("profile " + name))
    return BadInput("AWS_PROFILE: neither of AWS's files has the profile ", Quoted(name));
  // The first to have a key wins.
  profile.values_ = secrets[name];
  profile.values_.merge(config["profile " + name]);
  if (name == "default") profile.values_.merge(config[name]);
  profile.values_.merge(config["services " + profile["services"]]);
  return profile;
}

std::string Profile::operator[](const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

absl::StatusOr<Config> Config::Load() {
  ASSIGN_OR_RETURN(const Profile profile, Profile::Load());
  Config config = {.region = FirstSet({Environment("AWS_REGION"), Environment("AWS_DEFAULT_REGION"),
                                       profile["region"], "us-east-1"}),
                   .addressing_style = profile["s3.addressing_style"]};
  if (!IsRegion(config.region))
    return BadInput("AWS_REGION: ", Quoted(config.region), " is not the name of a region");
  if (Environment("AWS_CA_BUNDLE").empty()) config.ca_bundle = profile["ca_bundle"];
  ASSIGN_OR_RETURN(config.s3, EndpointOf("s3", profile));
  ASSIGN_OR_RETURN(config.sts, EndpointOf("sts", profile));
  return config;
}

Endpoint Config::OfBucket(const std::string& bucket, const std::string& bucket_region) const {
  Endpoint endpoint = s3;
  const bool is_aws = s3.host.empty();
  if (is_aws) endpoint.host = AwsHost("s3", bucket_region);
  // A name with dots would not match the server's certificate.
  if (IsHostLabel(bucket) &&
      (addressing_style == "virtual" || (is_aws && addressing_style != "path"))) {
    endpoint.host = bucket + "." + endpoint.host;
  } else {
    endpoint.path += "/" + bucket;
  }
  return endpoint;
}

Endpoint Config::OfSts() const {
  return sts.host.empty() ? Endpoint{.host = AwsHost("sts", region)} : sts;
}

}  // namespace lockstep::rpc::s3
