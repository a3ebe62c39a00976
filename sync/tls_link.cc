#include "sync/tls_link.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

namespace lockstep::sync {
namespace {

using Lookup = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// Null unless the host is a number.
Lookup LookUp(const rpc::Address& address) {
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

Descriptor NewSocket(const addrinfo& address) {
  return Descriptor(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

void SetOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

// 0 if it cannot.
int ListenAt(const rpc::Address& address, Descriptor& socket) {
  const Lookup place = LookUp(address);
  if (!place) return 0;
  socket = NewSocket(*place);
  SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  // The port lies alike in the addresses of both families.
  sockaddr_in6 bound = {};
  socklen_t size = sizeof bound;
  const bool listens = bind(socket.get(), place->ai_addr, place->ai_addrlen) == 0 &&
                       listen(socket.get(), SOMAXCONN) == 0 &&
                       getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size) == 0;
  return listens ? ntohs(bound.sin6_port) : 0;
}

}  // namespace

TlsLink::TlsLink(Descriptor socket, ssl_ctx_st* context, std::string key, int caller)
    : socket_(std::move(socket)), ssl_(SSL_new(context)), key_(std::move(key)), caller_(caller) {
  SetOption(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
  // So that a cut between two workers alone is found within a minute.
  SetOption(socket_, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket_, IPPROTO_TCP, TCP_KEEPIDLE, 20);
  SetOption(socket_, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  SetOption(socket_, IPPROTO_TCP, TCP_KEEPCNT, 3);
  SSL_set_fd(ssl_, socket_.get());
  SSL_set_app_data(ssl_, this);
  if (caller < 0) {
    SSL_set_accept_state(ssl_);
    SSL_set_psk_server_callback(
        ssl_, [](SSL* ssl, const char* identity, unsigned char* to, unsigned room) -> unsigned {
          TlsLink& link = *static_cast<TlsLink*>(SSL_get_app_data(ssl));
          if (identity == nullptr || !absl::SimpleAtoi(identity, &link.caller_)) return 0;
          return link.key_.copy(reinterpret_cast<char*>(to), room);
        });
    return;
  }
  SSL_set_connect_state(ssl_);
  // No authority is trusted, so a server that offers a certificate in place of the key fails.
  SSL_set_verify(ssl_, SSL_VERIFY_PEER, nullptr);
  SSL_set_psk_client_callback(ssl_,
                              [](SSL* ssl, const char*, char* identity, unsigned identity_room,
                                 unsigned char* to, unsigned room) -> unsigned {
                                const TlsLink& link = *static_cast<TlsLink*>(SSL_get_app_data(ssl));
                                std::snprintf(identity, identity_room, "%d", link.caller_);
                                return link.key_.copy(reinterpret_cast<char*>(to), room);
                              });
}

TlsLink::~TlsLink() { SSL_free(ssl_); }

absl::Status TlsLink::Explain(int result) const {
  const int system = errno;
  const int error = SSL_get_error(ssl_, result);
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return absl::OkStatus();
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return absl::AbortedError(error == SSL_ERROR_SYSCALL && system != 0 ? std::strerror(system)
                            : reason != nullptr ? reason
                                                : "the connection has closed");
}

absl::StatusOr<bool> TlsLink::Handshake() {
  if (SSL_is_init_finished(ssl_) == 1) return true;
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_);
  RETURN_IF_ERROR(result == 1 ? absl::OkStatus() : Explain(result));
  return result == 1;
}

absl::Status TlsLink::Send(std::span<const std::byte>& bytes) {
  for (size_t sent = 0; !bytes.empty(); bytes = bytes.subspan(sent)) {
    if (SSL_write_ex(ssl_, bytes.data(), bytes.size(), &sent) != 1) return Explain(0);
  }
  return absl::OkStatus();
}

absl::Status TlsLink::Receive(std::span<std::byte>& bytes) {
  for (size_t received = 0; !bytes.empty(); bytes = bytes.subspan(received)) {
    if (SSL_read_ex(ssl_, bytes.data(), bytes.size(), &received) != 1) return Explain(0);
  }
  return absl::OkStatus();
}

TlsEndpoint::TlsEndpoint() : context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
  // Closing a socket with a ticket unread would reset it, and lose the last bytes that were sent.
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, 128 << 10);
}

absl::StatusOr<TlsEndpoint> TlsEndpoint::Listen(const std::string& host, const std::string& ports) {
  TlsEndpoint endpoint;
  ASSIGN_OR_RETURN(endpoint.address_, rpc::Address{host}.Resolve());
  rpc::Address place = endpoint.address_;
  // It is reached through an address that is translated.
  if (place.Interface().empty()) place.host = absl::StrContains(place.host, ':') ? "::" : "0.0.0.0";
  const std::pair<std::string, std::string> ends = absl::StrSplit(ports, '-');
  int last = 0;
  if (!absl::SimpleAtoi(ends.first, &place.port) || !absl::SimpleAtoi(ends.second, &last))
    place.port = last = 0;
  for (; place.port <= last; ++place.port) {
    endpoint.address_.port = ListenAt(place, endpoint.listener_);
    if (endpoint.address_.port != 0) return endpoint;
  }
  return absl::UnavailableError(ErrnoStatus(absl::StrCat("cannot listen on ", place.host,
                                                         ports.empty() ? "" : " within --ports"))
                                    .message());
}

absl::StatusOr<std::unique_ptr<TlsLink>> TlsEndpoint::Connect(const rpc::Address& peer,
                                                              int own_rank) const {
  const Lookup place = LookUp(peer);
  if (!place) return absl::AbortedError("its address is no number");
  Descriptor socket = NewSocket(*place);
  if (connect(socket.get(), place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS)
    return absl::AbortedError(std::strerror(errno));
  return std::unique_ptr<TlsLink>(new TlsLink(std::move(socket), context_.get(), key_, own_rank));
}

std::optional<std::pair<int, std::unique_ptr<TlsLink>>> TlsEndpoint::Accept(size_t most_waiting) {
  Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (socket.get() >= 0)
    callers_.emplace_back(new TlsLink(std::move(socket), context_.get(), key_, -1));
  if (callers_.size() > most_waiting) callers_.pop_front();
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    const absl::StatusOr<bool> handshake = (*caller)->Handshake();
    if (handshake.ok() && !*handshake) {
      ++caller;
      continue;
    }
    std::unique_ptr<TlsLink> link = std::move(*caller);
    caller = callers_.erase(caller);
    if (const int rank = link->caller_; handshake.ok()) return std::pair(rank, std::move(link));
  }
  return std::nullopt;
}

}  // namespace lockstep::sync
