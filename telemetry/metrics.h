#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace lockstep::telemetry {

using Counter = prometheus::Counter;
using Gauge = prometheus::Gauge;
using Histogram = prometheus::Histogram;
using Counters = prometheus::Family<Counter>;
using Gauges = prometheus::Family<Gauge>;
using Histograms = prometheus::Family<Histogram>;
using Labels = prometheus::Labels;

// From 10 microseconds to 5 hours.
Histogram::BucketBoundaries TimeBuckets();

// Values that are read at the moment of a scrape, and so have no series to outlive their subject.
class Samples {
 public:
  explicit Samples(std::vector<prometheus::MetricFamily>& families) : families_(families) {}

  // It is a counter if its name ends in `_total`, and otherwise a gauge.
  void Add(std::string_view name, std::string_view help, double value, const Labels& labels = {});

 private:
  std::vector<prometheus::MetricFamily>& families_;
};

// A process's metrics. Names get the prefix `lockstep_`. Thread-safe.
class Metrics {
 public:
  explicit Metrics(const std::string& role);
  Metrics(const Metrics&) = delete;
  ~Metrics();

  Counters& NewCounters(std::string_view name, const std::string& help);
  Gauges& NewGauges(std::string_view name, const std::string& help);
  Histograms& NewHistograms(std::string_view name, const std::string& help);
  Counter& NewCounter(std::string_view name, const std::string& help);
  Histogram& NewTimer(std::string_view name, const std::string& help);
  // What it refers to must last as long as the metrics are served. Calls do not overlap.
  void AddSampler(std::function<void(Samples&)> sampler);

  // In Prometheus's text format.
  std::string Scrape();

 private:
  std::unique_ptr<prometheus::Registry> registry_;
  std::mutex mutex_;
  std::vector<std::function<void(Samples&)>> samplers_;
};

}  // namespace lockstep::telemetry
