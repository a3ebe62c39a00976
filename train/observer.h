#pragma once

#include <string>

#include "base/text.h"
#include "lockstep/v1/cluster.pb.h"
#include "train/checkpoint/checkpoint.h"

namespace lockstep::train {

// Hears from the training loop, on the loop's thread. Every worker of a synchronous job hears the
// same losses and evaluations.
class Observer {
 public:
  virtual ~Observer() = default;
  // At the start of a generation, after its first step, and then about ten times a second.
  virtual void OnProgress(const v1::Progress& progress) = 0;
  virtual void OnEvent(const v1::JobEvent& event) = 0;
  // Where checkpoints are written. Each is then listed as in a TaskReport, and its file is the
  // observer's. Only rank 0 writes one, unless it has parts.
  virtual Path checkpoint_folder() const = 0;
  virtual void OnCheckpoint(const absl::StatusOr<v1::Checkpoint>& listing) = 0;

  // These two come about once a second. A new generation first repeats the latest of the curve,
  // which a lost rank 0 may have taken with it.
  virtual void OnCurve(const v1::Curve& /*curve*/) {}
  virtual void OnWorkerStats(const v1::WorkerStats& /*worker_stats*/) {}
  // After an evaluation: any confusion matrix, and on rank 0 some predictions.
  virtual void OnDetails(const v1::JobDetails& /*details*/) {}
  // On rank 0.
  virtual void OnTrace(const v1::Profile& /*profile*/, const std::string& /*json*/) {}

  void Note(const std::string& text) {
    v1::JobEvent event;
    event.set_note(Printable(text));
    OnEvent(event);
  }
};

class SilentObserver : public Observer {
  void OnProgress(const v1::Progress& /*progress*/) override {}
  void OnEvent(const v1::JobEvent& /*event*/) override {}
  Path checkpoint_folder() const override { return {}; }
  void OnCheckpoint(const absl::StatusOr<v1::Checkpoint>& /*listing*/) override {}
};

}  // namespace lockstep::train
