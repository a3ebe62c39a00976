#include "rpc/host.h"

#include <chrono>
#include <thread>

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "base/process.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace lockstep::rpc {
namespace {

// A process serves all of its services for as long as it answers at all. Probes need no token.
class Health final : public grpc::health::v1::Health::Service {
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  static Response StatusOf(const Request& request) {
    const bool ours = request.service().empty() || request.service().starts_with("lockstep.v1.");
    Response response;
    response.set_status(ours ? Response::SERVING : Response::SERVICE_UNKNOWN);
    return response;
  }

  grpc::Status Check(grpc::ServerContext* /*context*/, const Request* request,
                     Response* response) override {
    *response = StatusOf(*request);
    if (response->status() == Response::SERVING) return grpc::Status::OK;
    return {grpc::NOT_FOUND, "there is no such service"};
  }

  grpc::Status Watch(grpc::ServerContext* context, const Request* request,
                     grpc::ServerWriter<Response>* writer) override {
    writer->Write(StatusOf(*request));
    while (!context->IsCancelled()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return grpc::Status::CANCELLED;
  }
};

absl::StatusOr<Address> Listenable(const std::string& text, bool insecure) {
  ASSIGN_OR_RETURN(const Address given, Address::Parse(text));
  ASSIGN_OR_RETURN(Address address, given.Resolve());
  if (!address.IsLoopback() && !insecure) {
    return BadInput(text, " can be reached from other machines, and this version has no TLS; on a ",
                    "network that you trust, set LOCKSTEP_TOKEN and add --insecure");
  }
  RETURN_IF_ERROR(address.CheckCanListen());
  return address;
}

absl::StatusOr<Address> Advertised(Address bound, const std::string& given,
                                   const std::string& peer) {
  if (!given.empty()) {
    const bool has_port = given.find(':') != std::string::npos && !given.ends_with(']');
    return Address::Parse(has_port ? given : absl::StrCat(given, ":", bound.port));
  }
  if (bound.IsWildcard()) {
    const absl::StatusOr<Address> target = Address::Parse(peer);
    bound.host = (target.ok() ? OwnHostToward(*target) : std::nullopt).value_or(HostName());
  }
  return bound;
}

}  // namespace

Host::Host() : health_(std::make_unique<Health>()) {}

absl::StatusOr<std::unique_ptr<Host>> Host::Start(const HostOptions& options,
                                                  const std::vector<grpc::Service*>& services,
                                                  telemetry::Metrics& metrics,
                                                  const std::string& peer) {
  ASSIGN_OR_RETURN(Address listen, At("--listen", Listenable(options.listen, options.insecure)));
  ASSIGN_OR_RETURN(Address http, At("--http", Listenable(options.http, options.insecure)));

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // Otherwise a second process could share the port, and get half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 30'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  const std::string wanted = listen.ToString();
  builder.AddListeningPort(wanted, grpc::InsecureServerCredentials(), &listen.port);
  for (grpc::Service* service : services) builder.RegisterService(service);
  std::unique_ptr<Host> host(new Host());
  builder.RegisterService(host->health_.get());
  host->server_ = builder.BuildAndStart();
  if (!host->server_) return BadInput("--listen: cannot listen on ", wanted);
  ASSIGN_OR_RETURN(http.port, At("--http", metrics.Serve(http.ToString())));

  host->on_loopback_ = listen.IsLoopback();
  host->interface_ = listen.Interface();
  ASSIGN_OR_RETURN(listen, At("--advertise", Advertised(listen, options.advertise, peer)));
  if (const absl::StatusOr<Address> seen = listen.Resolve();
      seen.ok() && host->interface_.empty()) {
    host->on_loopback_ = seen->IsLoopback();
    host->interface_ = seen->Interface();
  }
  if (http.IsWildcard()) http.host = listen.host;
  host->address_ = listen.ToString();
  host->http_address_ = http.ToString();
  if (options.on_ready) options.on_ready(host->address_, host->http_address_);
  return host;
}

Host::~Host() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
}

}  // namespace lockstep::rpc
