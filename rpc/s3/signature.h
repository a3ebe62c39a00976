#pragma once

#include <map>
#include <string>

#include <absl/time/time.h>

#include "rpc/s3/config.h"
#include "rpc/s3/transport.h"

namespace lockstep::rpc::s3 {

// Without a key, requests go unsigned, as a public bucket allows.
struct Credentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  absl::Time expiry = absl::InfiniteFuture();
};

struct Operation {
  std::string method;
  std::map<std::string, std::string> query;
  // Of the body, which is empty by default. The store refuses any other body.
  std::string sha256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
};

// Signature Version 4. libcurl can sign only what it sends itself, and a coordinator signs for its
// workers. The result holds no secret key, and is good for that one operation, for 15 minutes.
Request Sign(const Operation& operation, const Endpoint& bucket, std::string_view key,
             const std::string& region, const Credentials& credentials, absl::Time now);

}  // namespace lockstep::rpc::s3
