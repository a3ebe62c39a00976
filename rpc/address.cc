#include "rpc/address.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include <absl/strings/numbers.h>

#include "base/file.h"
#include "base/text.h"
#include "rpc/access.h"

namespace lockstep::rpc {
namespace {

using Lookup = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::StatusOr<Lookup> LookUp(const Address& address) {
  int error = 0;
  // IPv4 first, so that `localhost` means the same on every machine.
  for (const int family : {AF_INET, AF_INET6}) {
    const addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    error = getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &found);
    if (error == 0) return Lookup(found, freeaddrinfo);
  }
  return BadInput("cannot find the host ", Quoted(address.host), ": ", gai_strerror(error));
}

std::string NumericHost(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

// Each interface's name and number, IPv4 first.
std::vector<std::pair<std::string, std::string>> Interfaces() {
  std::vector<std::pair<std::string, std::string>> found;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
      const socklen_t size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
      found.emplace_back(entry->ifa_name, NumericHost(entry->ifa_addr, size));
    }
  }
  freeifaddrs(list);
  return found;
}

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  int port = 0;
  if (colon == std::string_view::npos || !absl::SimpleAtoi(text.substr(colon + 1), &port) ||
      port < 0 || port > 65535 ||
      host.find_first_of(bracketed ? "/ []" : "/ []:") != std::string_view::npos) {
    return BadInput("expected an address such as 127.0.0.1:7117, but found ", Quoted(text));
  }
  return Address{std::string(host.empty() ? "127.0.0.1" : host), port};
}

std::string Address::ToString() const {
  if (host.find(':') != std::string::npos) return absl::StrCat("[", host, "]:", port);
  return absl::StrCat(host, ":", port);
}

absl::StatusOr<Address> Address::Resolve() const {
  ASSIGN_OR_RETURN(const Lookup found, LookUp(*this));
  return Address{NumericHost(found->ai_addr, found->ai_addrlen), port};
}

bool Address::IsLoopback() const { return host.starts_with("127.") || host == "::1"; }

absl::Status Address::CheckCanListen() const {
  ASSIGN_OR_RETURN(const Lookup found, LookUp(*this));
  const Descriptor probe(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int yes = 1;
  setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (bind(probe.get(), found->ai_addr, found->ai_addrlen) == 0) return absl::OkStatus();
  return AsBadInput(ErrnoStatus("cannot listen on " + ToString()));
}

std::string Address::Interface() const {
  for (const auto& [name, number] : Interfaces()) {
    if (number == host || (IsLoopback() && Address{number}.IsLoopback())) return name;
  }
  return "";
}

absl::StatusOr<Address> Listenable(const std::string& text, bool insecure) {
  ASSIGN_OR_RETURN(const Address given, Address::Parse(text));
  ASSIGN_OR_RETURN(Address address, given.Resolve());
  if (!address.IsLoopback() && !insecure && OwnCredentials() == nullptr) {
    return BadInput(text, " can be reached from other machines, so it needs --credentials, which ",
                    "`lockstep credentials` makes; or on a network that you trust, --insecure");
  }
  RETURN_IF_ERROR(address.CheckCanListen());
  return address;
}

absl::StatusOr<std::string> HostOfInterface(const std::string& name) {
  std::vector<std::string> names;
  for (const auto& [other, number] : Interfaces()) {
    if (other == name) return number;
    if (std::ranges::count(names, other) == 0) names.push_back(other);
  }
  return BadInput("no interface called ", Quoted(name), " has an address; ", Suggest(name, names));
}

std::optional<std::string> FirstHostOnNetwork() {
  for (const auto& [name, number] : Interfaces()) {
    if (!Address{number}.IsLoopback() && !number.starts_with("fe80")) return number;
  }
  return std::nullopt;
}

std::optional<std::string> OwnHostToward(const Address& peer) {
  const absl::StatusOr<Lookup> found = LookUp(peer);
  if (!found.ok()) return std::nullopt;
  const Descriptor probe(socket((*found)->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage{};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (connect(probe.get(), (*found)->ai_addr, (*found)->ai_addrlen) != 0 ||
      getsockname(probe.get(), own, &size) != 0) {
    return std::nullopt;
  }
  return NumericHost(own, size);
}

}  // namespace lockstep::rpc
