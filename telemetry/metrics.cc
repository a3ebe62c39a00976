#include "telemetry/metrics.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/clock.h"
#include "base/version.h"

namespace lockstep::telemetry {
namespace {

std::string FullName(std::string_view name) { return absl::StrCat("lockstep_", name); }

template <class Builder>
auto& Register(Builder builder, std::string_view name, const std::string& help,
               prometheus::Registry& registry) {
  return builder.Name(FullName(name)).Help(help).Register(registry);
}

}  // namespace

Histogram::BucketBoundaries TimeBuckets() {
  return {1e-5, 1e-4, 3e-4, 1e-3, 2e-3, 3e-3, 5e-3, 0.01, 0.02, 0.03, 0.05, 0.1,
          0.2,  0.3,  0.5,  1,    2,    5,    10,   30,   100,  600,  3600, 18000};
}

void Samples::Add(std::string_view name, std::string_view help, double value,
                  const Labels& labels) {
  using Type = prometheus::MetricType;
  auto family = std::ranges::find(families_, FullName(name), &prometheus::MetricFamily::name);
  if (family == families_.end()) {
    family = families_.insert(family, {FullName(name), std::string(help),
                                       name.ends_with("_total") ? Type::Counter : Type::Gauge});
  }
  prometheus::ClientMetric& sample = family->metric.emplace_back();
  sample.counter.value = sample.gauge.value = value;
  for (const auto& [key, text] : labels) sample.label.push_back({key, text});
}

Metrics::Metrics(const std::string& role) : registry_(std::make_unique<prometheus::Registry>()) {
  NewGauges("build_info", "Always 1. Its labels name the process.")
      .Add({{"role", role}, {"version", kVersion}})
      .Set(1);
  NewGauges("start_time_seconds", "When the process started, since 1970.")
      .Add({})
      .Set(UnixSeconds());
}

Metrics::~Metrics() = default;

Counters& Metrics::NewCounters(std::string_view name, const std::string& help) {
  return Register(prometheus::BuildCounter(), name, help, *registry_);
}

Gauges& Metrics::NewGauges(std::string_view name, const std::string& help) {
  return Register(prometheus::BuildGauge(), name, help, *registry_);
}

Histograms& Metrics::NewHistograms(std::string_view name, const std::string& help) {
  return Register(prometheus::BuildHistogram(), name, help, *registry_);
}

Counter& Metrics::NewCounter(std::string_view name, const std::string& help) {
  return NewCounters(name, help).Add({});
}

Histogram& Metrics::NewTimer(std::string_view name, const std::string& help) {
  return NewHistograms(name, help).Add({}, TimeBuckets());
}

void Metrics::AddSampler(std::function<void(Samples&)> sampler) {
  const std::scoped_lock lock(mutex_);
  samplers_.push_back(std::move(sampler));
}

std::string Metrics::Scrape() {
  std::vector<prometheus::MetricFamily> families = registry_->Collect();
  Samples samples(families);
  const std::scoped_lock lock(mutex_);
  for (const auto& sampler : samplers_) sampler(samples);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace lockstep::telemetry
