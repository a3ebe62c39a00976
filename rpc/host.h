#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rpc/address.h"
#include "rpc/local_token.h"
#include "telemetry/http.h"
#include "telemetry/metrics.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace lockstep::rpc {

struct HostOptions {
  std::string listen = "127.0.0.1:0";
  std::string http = "127.0.0.1:0";
  // The host, or host:port, by which others reach `listen`.
  std::string advertise;
  // By default the host's name.
  std::string machine;
  // Allows addresses other than loopback without credentials.
  bool insecure = false;
  // Told the two addresses once they are being served, and any token that it has made.
  std::function<void(const std::string& grpc, const std::string& http, const std::string& token)>
      on_ready;
  // Given an address at which this process reaches its own gRPC port, makes what answers HTTP
  // requests other than for /metrics.
  std::function<absl::StatusOr<telemetry::HttpHandler>(const std::string& grpc)> make_site;
};

// What this process serves TLS with, if it has credentials.
absl::StatusOr<telemetry::HttpIdentity> OwnIdentity();

// A process's two ports: gRPC, with health and reflection beside its own services, and HTTP, with
// /metrics and /healthz.
class Host {
 public:
  // Listening everywhere, it advertises its address on the route to `peer`. The services and the
  // metrics must outlive it.
  static absl::StatusOr<std::unique_ptr<Host>> Start(const HostOptions& options,
                                                     const std::vector<grpc::Service*>& services,
                                                     telemetry::Metrics& metrics,
                                                     const std::string& peer = "");
  Host(const Host&) = delete;
  // Cancels the calls that are still open, and waits for their handlers.
  ~Host();

  // As others should use them.
  const std::string& address() const { return address_; }
  const std::string& http_address() const { return http_address_; }
  const std::string& machine() const { return machine_; }
  // No other machine can reach the gRPC port.
  bool on_loopback() const { return on_loopback_; }
  // The network interface by which they do, or "" if that is not known.
  const std::string& interface() const { return interface_; }

 private:
  Host();

  ServedToken token_;
  std::unique_ptr<grpc::Service> health_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<telemetry::HttpServer> http_;
  std::string address_;
  std::string http_address_;
  bool on_loopback_ = true;
  std::string interface_;
  std::string machine_;
};

}  // namespace lockstep::rpc
