#pragma once

#include <span>
#include <string>

#include "base/status.h"

// A cluster's own certificate authority. Keys are on the P-256 curve, and all is in PEM.
namespace lockstep::rpc {

struct Certified {
  std::string certificate;
  std::string key;
};

// Valid for twenty years.
absl::StatusOr<Certified> NewAuthority();

// For a cluster's processes, under kCertifiedName, on loopback, and under these names or addresses.
// Valid for 825 days, which is the most that some systems accept.
absl::StatusOr<Certified> Certify(const Certified& authority, std::span<const std::string> hosts);

// The error says what is wrong, such as that it has expired. Otherwise, the days that it has left.
absl::StatusOr<int> CheckCertified(const Certified& certified);

// Another certificate of the same authority, which vouches only for the names that Certify gives
// with these hosts. It is for browsers, which would otherwise trust its key for every site.
absl::StatusOr<std::string> ConstrainAuthority(const Certified& authority,
                                               std::span<const std::string> hosts);

}  // namespace lockstep::rpc
