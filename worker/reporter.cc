#include "worker/reporter.h"

#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "worker/frames.h"

namespace lockstep::worker {

Reporter::Reporter(Descriptor channel)
    : channel_(std::move(channel)), writer_([this] { Write(); }) {}

void Reporter::OnProgress(const v1::Progress& progress) {
  const std::scoped_lock lock(mutex_);
  *unsent_.mutable_progress() = progress;
  news_.notify_one();
}

void Reporter::OnEvent(const v1::JobEvent& event) {
  const std::scoped_lock lock(mutex_);
  v1::JobEvent& numbered = *unsent_.add_events() = event;
  numbered.set_sequence(++events_);
  numbered.set_time(UnixSeconds());
}

void Reporter::Note(const std::string& text) {
  v1::JobEvent event;
  event.set_note(Printable(text));
  OnEvent(event);
}

void Reporter::Finish(const absl::Status& status) {
  {
    const std::scoped_lock lock(mutex_);
    unsent_.set_outcome(v1::OUTCOME_SUCCEEDED);
    if (!status.ok()) {
      unsent_.set_outcome(absl::IsAborted(status) ? v1::OUTCOME_INTERRUPTED : v1::OUTCOME_FAILED);
      unsent_.mutable_failure()->set_message(Printable(status.message()));
      unsent_.mutable_failure()->set_bad_input(IsBadInput(status) || absl::IsNotFound(status));
    }
    news_.notify_one();
  }
  writer_.join();
}

void Reporter::Write() {
  v1::TaskReport report;
  while (report.outcome() == v1::OUTCOME_UNSPECIFIED) {
    std::unique_lock lock(mutex_);
    news_.wait_for(lock, std::chrono::milliseconds(500), [&] {
      return unsent_.has_progress() || unsent_.outcome() != v1::OUTCOME_UNSPECIFIED;
    });
    report = std::exchange(unsent_, {});
    lock.unlock();
    if (!channel_.WriteAll(Frame(report)).ok()) return;
  }
}

}  // namespace lockstep::worker
