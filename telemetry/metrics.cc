#include "telemetry/metrics.h"

#include <exception>
#include <vector>

#include <prometheus/exposer.h>
#include <prometheus/registry.h>

#include "base/clock.h"
#include "base/version.h"

namespace lockstep::telemetry {
namespace {

template <class Builder>
auto& Register(Builder builder, std::string_view name, const std::string& help,
               prometheus::Registry& registry) {
  return builder.Name(absl::StrCat("lockstep_", name)).Help(help).Register(registry);
}

}  // namespace

Metrics::Metrics(const std::string& role) : registry_(std::make_shared<prometheus::Registry>()) {
  NewGauges("build_info", "Always 1. Its labels name the process.")
      .Add({{"role", role}, {"version", kVersion}})
      .Set(1);
  NewGauges("start_time_seconds", "When the process started, since 1970.")
      .Add({})
      .Set(UnixSeconds());
}

Metrics::~Metrics() = default;

absl::StatusOr<int> Metrics::Serve(const std::string& address) try {
  exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
      "listening_ports", address, "num_threads", "2", "request_timeout_ms", "5000"});
  exposer_->RegisterCollectable(registry_);
  return exposer_->GetListeningPorts().at(0);
} catch (const std::exception&) {
  return BadInput("cannot serve HTTP on ", address);
}

Counter& Metrics::NewCounter(std::string_view name, const std::string& help) {
  return Register(prometheus::BuildCounter(), name, help, *registry_).Add({});
}

Gauges& Metrics::NewGauges(std::string_view name, const std::string& help) {
  return Register(prometheus::BuildGauge(), name, help, *registry_);
}

Histogram& Metrics::NewTimer(std::string_view name, const std::string& help) {
  return Register(prometheus::BuildHistogram(), name, help, *registry_)
      .Add({},
           Histogram::BucketBoundaries{1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 10});
}

}  // namespace lockstep::telemetry
