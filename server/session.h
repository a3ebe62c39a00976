#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "lockstep/v1/cluster.pb.h"
#include "lockstep/v1/parameter_server.pb.h"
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

// A server's part in one generation of a job. Each worker's stream has a thread, which receives
// into that worker's buffers. The threads meet once a round, the last to come does the round's
// work, and all answer. Nothing shared changes until all meet again, so answering needs no lock.
class Session {
 public:
  Session(v1::Task task, int threads, SessionMetrics metrics);

  int64_t generation() const { return task_.generation(); }

  // Serves one worker, from its first message until its stream ends.
  absl::Status Serve(const v1::Join& join, Stream& stream);

  // Ends every stream.
  void Close();

 private:
  class Conversation;

  struct Member {
    Stream* stream = nullptr;
    bool joined = false;
    // The header of the round that it is in.
    v1::ExchangeRequest header;
    Delivery delivery;
    std::vector<float> gathered;
  };

  absl::Status Admit(const v1::Join& join, Stream& stream);
  // Returns once every worker has come and the round's work is done.
  absl::Status Meet(const Stream& stream);
  absl::Status FinishRound();
  absl::Status CheckJoinsAgree() const;

  const v1::Task task_;
  const int threads_;
  const SessionMetrics metrics_;

  std::mutex mutex_;
  std::condition_variable met_;
  // Made by rank 0, before the first meeting.
  std::unique_ptr<Slice> slice_;
  std::vector<Member> members_;
  std::vector<float> gathered_;
  int arrived_ = 0;
  int64_t rounds_ = 0;
  // Why no further round can finish.
  absl::Status ended_;
};

}  // namespace lockstep::server
