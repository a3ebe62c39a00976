#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include "base/status.h"

namespace prometheus {
class Exposer;
class Registry;
}  // namespace prometheus

namespace lockstep::telemetry {

using Counter = prometheus::Counter;
using Gauge = prometheus::Gauge;
using Histogram = prometheus::Histogram;
using Gauges = prometheus::Family<Gauge>;

// A process's metrics. Names get the prefix `lockstep_`. Thread-safe.
class Metrics {
 public:
  explicit Metrics(const std::string& role);
  Metrics(const Metrics&) = delete;
  ~Metrics();

  // Serves /metrics at host:port, and returns the port, which is a free one if that was 0.
  absl::StatusOr<int> Serve(const std::string& address);

  Counter& NewCounter(std::string_view name, const std::string& help);
  Gauges& NewGauges(std::string_view name, const std::string& help);
  // With buckets from 10 microseconds to 10 seconds.
  Histogram& NewTimer(std::string_view name, const std::string& help);

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace lockstep::telemetry
