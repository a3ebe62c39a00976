#pragma once

#include <string>
#include <vector>

#include "job/testing.h"
#include "train/loop.h"

namespace lockstep::train {

// Seven shards, the last of them short; then a short batch that ends in a shard of one sample.
// BatchNorm, dropout, and convolutions that reach every kind of kernel.
inline std::vector<std::string> AwkwardJob(const std::vector<std::string>& more = {}) {
  const std::string layers =
      "model.layers=[conv2d: {out_channels: 16, kernel_size: 3, padding: 1}, batch_norm, relu,"
      " conv2d: {out_channels: 16, kernel_size: 3}, relu, max_pool2d: 2, dropout: 0.25, flatten,"
      " linear: 12, batch_norm, relu, linear: 6]";
  std::vector<std::string> settings = {layers,
                                       "data.synthetic={shape: [2, 6, 6], classes: 6, samples: 61}",
                                       "batch_size=26",
                                       "shard_size=4",
                                       "epochs=2",
                                       "eval.batch_size=5",
                                       "optimizer={lr: 0.02, momentum: 0.9}"};
  settings.insert(settings.end(), more.begin(), more.end());
  return settings;
}

struct Transcript : Observer {
  void OnProgress(const v1::Progress& latest) override { progress = latest; }
  void OnEvent(const v1::JobEvent& event) override { events.push_back(event); }

  absl::StatusOr<std::string> weights;
  v1::Progress progress;
  std::vector<v1::JobEvent> events;
};

// Runs job::SmallJob(settings).
inline Transcript TrainWith(ops::Backend& backend, const std::vector<std::string>& settings,
                            const Seat& seat = {}, sync::Exchange* exchange = nullptr) {
  const v1::JobSpec spec = job::SmallJob(settings);
  const Setup setup = Must(Setup::Create(spec, Must(data::Open(spec.data(), {}))));
  Transcript transcript;
  transcript.weights = Train(setup, {backend, transcript, seat, exchange});
  return transcript;
}

}  // namespace lockstep::train
