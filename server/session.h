#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "lockstep/v1/cluster.pb.h"
#include "server/slice.h"
#include "telemetry/metrics.h"

namespace lockstep::server {

// One worker's Exchange call. Cancel and cancelled may be called from any thread.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual bool Read(v1::ExchangeRequest& request) = 0;
  virtual bool Write(const v1::ExchangeResponse& response) = 0;
  virtual void Cancel() = 0;
  virtual bool cancelled() const = 0;
};

struct SessionMetrics {
  explicit SessionMetrics(telemetry::Metrics& metrics);

  telemetry::Counter& received_bytes;
  telemetry::Counter& sent_bytes;
  telemetry::Histogram& update_seconds;
};

// What a server keeps of a job from one generation to the next.
struct RetainedState {
  explicit RetainedState(int threads);

  // Any threads may allocate from it at once, and use the tracer. All else needs the mutex.
  const std::unique_ptr<ops::Backend> backend;
  std::mutex mutex;
  // Null until rank 0 has loaded it.
  std::shared_ptr<Slice> slice;
  Tracer tracer;
};

// A server's part in one generation of a job: what its workers' streams have in common. Each stream
// has a thread, which receives into that worker's own buffers, and the last of a step to be done
// takes the step. Once a session has ended it changes the slice no more. Thread-safe.
class Session {
 public:
  Session(v1::Task task, std::shared_ptr<RetainedState> retained, SessionMetrics metrics);

  const v1::Task& task() const { return task_; }
  bool needs_norm() const { return needs_norm_; }
  const std::shared_ptr<RetainedState>& retained() const { return retained_; }
  const SessionMetrics& metrics() const { return metrics_; }

  // A stream's thread makes the other calls between these two. Dismiss ends the session, and
  // returns the first cause.
  absl::Status Admit(int rank, Stream& stream);
  absl::Status Dismiss(int rank, const absl::Status& cause);
  // Ends every stream.
  void Close();

  // Runs `body` under the lock, as soon as `ready`. Both get the slice, which may be null.
  absl::Status When(int rank, const std::function<bool(const Slice*)>& ready,
                    const std::function<absl::Status(std::shared_ptr<Slice>&)>& body);

  // The rank's buffers, to fill between one step and CompletePush. It fails if a step still needs
  // them.
  absl::StatusOr<GradientPush*> Buffers(int rank);
  // Adds one piece of a shard to the step's sum, once the shard before has added the same piece.
  // That sum is rank 0's. `number` counts the shard's pieces.
  absl::Status AddToChain(int rank, const v1::Push& push, const v1::Piece& piece, size_t number,
                          std::span<const float> values);
  // If it needs the norm, the step waits for Scale, and a synchronous job's CompletePush returns
  // the squares.
  absl::StatusOr<std::vector<std::byte>> CompletePush(int rank, const v1::Push& push);
  absl::Status Scale(int rank, const v1::Push& push, const ops::GradientScaling& scaling);

  // Of the slice's latest gradient, or 0 if that was not this session's.
  double SquaredNorm();

  int64_t Claim(Range steps);
  absl::StatusOr<std::vector<double>> Gather(int rank, std::vector<double> values);

 private:
  struct Member {
    Stream* stream = nullptr;
    bool joined = false;
    GradientPush pushed;
    bool push_complete = false;
    std::vector<double> gathered;
  };

  // These need the lock.
  absl::Status Await(std::unique_lock<std::mutex>& lock, int rank,
                     const std::function<bool()>& ready);
  absl::Status Timed(int64_t step, const std::function<absl::Status()>& update);
  std::vector<const GradientPush*> TakePushes();

  const v1::Task task_;
  const bool asynchronous_;
  const bool needs_norm_;
  const std::shared_ptr<RetainedState> retained_;
  const SessionMetrics metrics_;

  // Guarded by the retained state's mutex.
  std::condition_variable changed_;
  std::vector<Member> members_;
  int complete_pushes_ = 0;
  // For each piece of a chain, the shard that is to add it next.
  std::vector<int64_t> turns_;
  // The step whose sum and squares the slice holds, in this generation.
  int64_t added_step_ = -1;
  bool has_stepped_ = false;
  int64_t next_claim_ = 0;
  int gatherers_ = 0;
  int64_t gathers_ = 0;
  std::vector<double> gathered_;
  absl::Status ended_;
};

}  // namespace lockstep::server
