#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"

namespace lockstep::rpc {

struct Address {
  // A name or a number. IPv6 numbers have no brackets here.
  std::string host;
  int port = 0;

  // From "host:port" or "[v6]:port". A lone ":port" is on loopback.
  static absl::StatusOr<Address> Parse(std::string_view text);
  std::string ToString() const;

  // The same place, with the host as a number.
  absl::StatusOr<Address> Resolve() const;

  // These want a resolved address.
  bool IsLoopback() const;
  bool IsWildcard() const { return host == "0.0.0.0" || host == "::"; }
  // This machine's network interface that has the address, or "".
  std::string Interface() const;
  // Says why not, which the gRPC and HTTP libraries do not.
  absl::Status CheckCanListen() const;
};

// The address of a --listen or --http flag, resolved. Only with credentials or `insecure` may it
// be other than loopback.
absl::StatusOr<Address> Listenable(const std::string& text, bool insecure);

// The number of one of this machine's network interfaces.
absl::StatusOr<std::string> HostOfInterface(const std::string& name);

// That of the first one that is not loopback.
std::optional<std::string> FirstHostOnNetwork();

// This machine's number on the route to `peer`. Unlike its host name, which often resolves to
// 127.0.1.1, that is one which the peer's network can reach. Sends nothing.
std::optional<std::string> OwnHostToward(const Address& peer);

}  // namespace lockstep::rpc
