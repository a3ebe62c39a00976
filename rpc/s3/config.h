#pragma once

#include <map>
#include <string>

#include "base/status.h"

namespace lockstep::rpc::s3 {

// An http:// or https:// address.
struct Endpoint {
  // An error does not repeat the text, which may hold a secret.
  static absl::StatusOr<Endpoint> Parse(std::string_view text);

  std::string ToString() const { return absl::StrCat(scheme, "://", host, path); }

  std::string scheme = "https";
  // With any port.
  std::string host;
  // Without a trailing slash.
  std::string path;
};

// The keys of $AWS_PROFILE in AWS's two files. One that is nested is written "s3.endpoint_url".
class Profile {
 public:
  static absl::StatusOr<Profile> Load();

  const std::string& name() const { return name_; }
  // "" if it is not set.
  std::string operator[](const std::string& key) const;

 private:
  std::string name_;
  std::map<std::string, std::string> values_;
};

// Where requests go, by AWS's variables and then by the profile.
struct Config {
  static absl::StatusOr<Config> Load();

  // Where a bucket's keys are appended.
  Endpoint OfBucket(const std::string& bucket, const std::string& bucket_region) const;
  Endpoint OfSts() const;

  std::string region;
  // These have no host for AWS's own.
  Endpoint s3;
  Endpoint sts;
  // "path", "virtual", or anything else for the usual choice.
  std::string addressing_style;
  // The profile's, unless the variable is set.
  std::string ca_bundle;
};

bool IsRegion(std::string_view text);

}  // namespace lockstep::rpc::s3
