#include "rpc/host.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_replace.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/server_interceptor.h>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "rpc/certificates.h"
#include "rpc/channel.h"
#include "telemetry/machine.h"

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
    // Each holds a thread, and anybody may call.
    constexpr int kMaxWatches = 64;
    const absl::Cleanup leave = [this] { --watches_; };
    if (++watches_ > kMaxWatches)
      return {grpc::RESOURCE_EXHAUSTED, "too many health watches are open"};
    writer->Write(StatusOf(*request));
    while (!context->IsCancelled()) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return grpc::Status::CANCELLED;
  }

  std::atomic<int> watches_ = 0;
};

// Counts and times one call.
class CallMeter : public grpc::experimental::Interceptor {
 public:
  CallMeter(telemetry::Histograms& seconds, telemetry::Counters& errors, std::string method)
      : seconds_(seconds), errors_(errors), method_(std::move(method)) {}

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            grpc::experimental::InterceptionHookPoints::PRE_SEND_STATUS)) {
      seconds_.Add({{"method", method_}}, telemetry::TimeBuckets())
          .Observe(Seconds(Now() - start_));
      const absl::StatusCode code = FromGrpc(batch->GetSendStatus()).code();
      if (code != absl::StatusCode::kOk) {
        errors_.Add({{"method", method_}, {"code", absl::StatusCodeToString(code)}}).Increment();
      }
    }
    batch->Proceed();
  }

 private:
  telemetry::Histograms& seconds_;
  telemetry::Counters& errors_;
  const std::string method_;
  const Instant start_ = Now();
};

class CallMeters : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit CallMeters(telemetry::Metrics& metrics)
      : seconds_(metrics.NewHistograms(
            "rpc_seconds", "The duration of served calls, including streams and long polls.")),
        errors_(metrics.NewCounters("rpc_errors_total", "Calls served that did not end with OK.")) {
  }

  // Only for our own methods, so that a caller cannot make up series.
  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    const std::string path =
        absl::StrReplaceAll(absl::NullSafeStringView(call->method()), {{"/", "."}});
    if (!path.starts_with(".lockstep.")) return nullptr;
    const auto* method =
        google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(path.substr(1));
    return method != nullptr ? new CallMeter(seconds_, errors_, std::string(method->name()))
                             : nullptr;
  }

 private:
  telemetry::Histograms& seconds_;
  telemetry::Counters& errors_;
};

telemetry::HttpResponse Serve(telemetry::Metrics& metrics, const telemetry::HttpHandler& site,
                              const telemetry::HttpRequest& request) {
  if (request.path == "/healthz") return {.body = "ok\n"};
  // With one token for everybody, Prometheus needs none.
  if (OwnCredentials() != nullptr && (request.path == "/metrics" || request.path == "/discovery") &&
      !Admit(request.Header("authorization"), Right::kScrape).ok()) {
    return {.body = "the token is missing or wrong\n", .status = 401};
  }
  if (request.path == "/metrics")
    return {"text/plain; version=0.0.4; charset=utf-8", metrics.Scrape()};
  return site ? site(request)
              : telemetry::HttpResponse{.body = "only /metrics is here\n", .status = 404};
}

absl::StatusOr<Address> Advertised(Address bound, const std::string& given,
                                   const std::string& peer) {
  if (!given.empty()) {
    // An IPv6 number as Kubernetes gives it, without brackets.
    if (std::ranges::count(given, ':') > 1 && !given.starts_with('['))
      return Address::Parse(Address{given, bound.port}.ToString());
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

absl::StatusOr<telemetry::HttpIdentity> OwnIdentity() {
  const v1::Credentials* own = OwnCredentials();
  if (own == nullptr) return telemetry::HttpIdentity();
  ASSIGN_OR_RETURN(const int days,
                   At(kCredentialsVariable, CheckCertified({own->certificate(), own->key()})));
  if (days < 60)
    Warn("the certificate expires in ", Count(days, "day"), "; see `lockstep credentials --renew`");
  return telemetry::HttpIdentity{own->certificate(), own->key()};
}

Host::Host() : health_(std::make_unique<Health>()) {}

absl::StatusOr<std::unique_ptr<Host>> Host::Start(const HostOptions& options,
                                                  const std::vector<grpc::Service*>& services,
                                                  telemetry::Metrics& metrics,
                                                  const std::string& peer) {
  ASSIGN_OR_RETURN(Address listen, At("--listen", Listenable(options.listen, options.insecure)));
  ASSIGN_OR_RETURN(Address http, At("--http", Listenable(options.http, options.insecure)));
  // A pod is not known to have an IPv6 address until it starts.
  for (Address* address : {&listen, &http}) {
    if (address->IsWildcard() && std::ranges::count(options.advertise, ':') > 1)
      address->host = "::";
  }

  ASSIGN_OR_RETURN(const telemetry::HttpIdentity identity, OwnIdentity());
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs = {{identity.key, identity.certificate}};
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // Otherwise a second process could share the port, and get half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 20'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 30'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kLargestFrame);
  const std::string wanted = listen.ToString();
  builder.AddListeningPort(
      wanted,
      identity.key.empty() ? grpc::InsecureServerCredentials() : grpc::SslServerCredentials(tls),
      &listen.port);
  for (grpc::Service* service : services) builder.RegisterService(service);
  std::unique_ptr<Host> host(new Host());
  builder.RegisterService(host->health_.get());
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> meters;
  meters.push_back(std::make_unique<CallMeters>(metrics));
  builder.experimental().SetInterceptorCreators(std::move(meters));
  host->server_ = builder.BuildAndStart();
  if (!host->server_) return BadInput("--listen: cannot listen on ", wanted);
  ASSIGN_OR_RETURN(host->token_, ServeWithLocalToken(listen.port));

  metrics.AddSampler([](telemetry::Samples& samples) {
    telemetry::SampleHost(samples);
    telemetry::SampleProcess(getpid(), "process", {}, samples);
  });
  telemetry::HttpHandler site;
  if (options.make_site) {
    const char* loopback = listen.host == "::" ? "::1" : "127.0.0.1";
    ASSIGN_OR_RETURN(
        site, options.make_site(
                  Address{listen.IsWildcard() ? loopback : listen.host, listen.port}.ToString()));
  }
  ASSIGN_OR_RETURN(host->http_,
                   At("--http", telemetry::HttpServer::Start(
                                    http.host, http.port,
                                    std::bind_front(Serve, std::ref(metrics), site), identity)));
  http.port = host->http_->port();

  host->on_loopback_ = listen.IsLoopback();
  host->interface_ = listen.Interface();
  host->machine_ = Printable(options.machine.empty() ? HostName() : options.machine);
  ASSIGN_OR_RETURN(listen, At("--advertise", Advertised(listen, options.advertise, peer)));
  if (const absl::StatusOr<Address> seen = listen.Resolve();
      seen.ok() && host->interface_.empty()) {
    host->on_loopback_ = seen->IsLoopback();
    host->interface_ = seen->Interface();
  }
  if (http.IsWildcard()) http.host = listen.host;
  host->address_ = listen.ToString();
  host->http_address_ = http.ToString();
  if (options.on_ready) options.on_ready(host->address_, host->http_address_, host->token_.token);
  return host;
}

Host::~Host() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
}

}  // namespace lockstep::rpc
