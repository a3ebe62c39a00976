#include "train/loop.h"

#include <array>
#include <cmath>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "base/version.h"
#include "job/recipe.h"
#include "model/weights.h"
#include "train/evaluator.h"
#include "train/stepper.h"

namespace lockstep::train {
namespace {

absl::Status Diverged(std::string_view what, double value, std::string_view when, int64_t step) {
  return absl::OutOfRangeError(absl::StrCat(what, " became ",
                                            std::isnan(value) ? "NaN" : "infinite", " ", when,
                                            " step ", step, "; try a lower optimizer.lr"));
}

// Keeps a job's figures. Each step's loss is set aside on the device and fetched in bunches, so
// that the host need not wait for every step.
class Bookkeeper {
 public:
  static constexpr int64_t kBunch = 256;

  Bookkeeper(const Setup& setup, const Lanes& lanes, ops::Address losses, Observer& observer)
      : setup_(setup), lanes_(lanes), losses_(losses), observer_(observer) {
    progress_.set_total_steps(setup.timetable.steps());
    progress_.set_total_epochs(static_cast<int32_t>(setup.timetable.epochs()));
    progress_.set_device(lanes.backend().fingerprint());
    observer_.OnProgress(progress_);
  }

  absl::Status AfterStep(int64_t step) {
    const int64_t waiting = step - progress_.steps();
    RETURN_IF_ERROR(lanes_.backend().Copy(lanes_.state() + setup_.model.loss_offset() * 4,
                                          losses_ + waiting * 4, 4));
    const bool due = step == 0 || waiting + 1 == kBunch || setup_.timetable.EvaluatesAfter(step) ||
                     Now() - mark_ >= std::chrono::milliseconds(100);
    return due ? Fetch(waiting + 1) : absl::OkStatus();
  }

  absl::Status AfterEvaluation(const v1::Evaluation& evaluation) {
    if (!std::isfinite(evaluation.loss())) {
      return Diverged("the evaluation loss", evaluation.loss(), "after", progress_.steps());
    }
    *progress_.mutable_eval() = evaluation;
    v1::JobEvent event;
    *event.mutable_evaluated() = progress_;
    observer_.OnEvent(event);
    observer_.OnProgress(progress_);
    mark_ = Now();
    return absl::OkStatus();
  }

 private:
  absl::Status Fetch(int64_t count) {
    std::array<float, kBunch> bunch{};
    const std::span losses = std::span(bunch).first(count);
    RETURN_IF_ERROR(lanes_.backend().Download(losses_, std::as_writable_bytes(losses)));
    Time(count);
    absl::Status status;
    for (const float loss : losses) {
      if (status.ok()) status = Enter(loss);
    }
    observer_.OnProgress(progress_);
    return status;
  }

  void Time(int64_t steps) {
    // The first step is part of start-up, and counts only while there is no other.
    if (progress_.steps() == 1) {
      timed_ = {};
      timed_samples_ = 0;
    }
    const Instant now = Now();
    timed_ += now - std::exchange(mark_, now);
    for (int64_t i = 0; i < steps; ++i) {
      timed_samples_ += setup_.timetable.Batch(progress_.steps() + i).size();
    }
    progress_.set_samples_per_second(static_cast<double>(timed_samples_) / Seconds(timed_));
  }

  absl::Status Enter(float loss) {
    const int64_t epoch = setup_.timetable.EpochOf(progress_.steps());
    const int64_t steps = progress_.steps() + 1;
    if (!std::isfinite(loss)) return Diverged("the loss", loss, "at", steps);
    progress_.set_steps(steps);
    progress_.set_epoch(static_cast<int32_t>(epoch + 1));
    progress_.set_train_loss(loss);
    progress_.set_learning_rate(job::LearningRate(setup_.spec, epoch));
    if (setup_.spec.log().has_every_steps() && steps % setup_.spec.log().every_steps() == 0) {
      v1::JobEvent event;
      *event.mutable_logged() = progress_;
      event.mutable_logged()->clear_device();
      observer_.OnEvent(event);
    }
    return absl::OkStatus();
  }

  const Setup& setup_;
  const Lanes& lanes_;
  const ops::Address losses_;
  Observer& observer_;
  v1::Progress progress_;
  Instant mark_ = Now();
  Duration timed_{};
  int64_t timed_samples_ = 0;
};

absl::StatusOr<model::Weights> StartingWeights(const Setup& setup, const Participant& me) {
  if (!me.start_weights) return model::Weights::Initial(setup.model, setup.spec.seed());
  return At("model.weights: " + setup.spec.model().weights(),
            model::Weights::Import(setup.model, *me.start_weights));
}

absl::Status Join(const Setup& setup, const Lanes& lanes, sync::Exchange& exchange) {
  ASSIGN_OR_RETURN(const std::string data, data::Fingerprint(setup.splits));
  return exchange.Join(
      {.backend = &lanes.backend(),
       .state = lanes.state(),
       .segments = setup.model.segments(),
       .traits = {
           {"data", data}, {"device", lanes.backend().fingerprint()}, {"version", kVersion}}});
}

v1::JobEvent Introduction(const Setup& setup, const ops::Backend& backend) {
  v1::JobEvent event;
  event.set_note(absl::StrCat(Count(setup.model.parameter_count(), "weight"), ", ",
                              Count(setup.splits.train->size(), "sample"), ", ",
                              Count(setup.timetable.steps(), "step"), " on ",
                              backend.fingerprint()));
  return event;
}

}  // namespace

absl::StatusOr<std::string> Train(const Setup& setup, const Participant& me) {
  ASSIGN_OR_RETURN(const Lanes lanes, Lanes::Create(setup, me.seat, me.backend));
  ASSIGN_OR_RETURN(const auto stepper, Stepper::Create(setup, me.seat, lanes, me.exchange));
  Evaluator evaluator(setup, me.seat, lanes, me.exchange);
  ASSIGN_OR_RETURN(model::Weights weights, StartingWeights(setup, me));
  RETURN_IF_ERROR(me.backend.Upload(ops::BytesOf(weights.state), lanes.state()));
  if (me.exchange != nullptr) {
    RETURN_IF_ERROR(Join(setup, lanes, *me.exchange));
  }

  me.observer.OnEvent(Introduction(setup, me.backend));
  ASSIGN_OR_RETURN(const auto losses, me.backend.Allocate(Bookkeeper::kBunch * 4));
  Bookkeeper books(setup, lanes, losses->address(), me.observer);
  const job::Timetable& table = setup.timetable;
  for (int64_t step = 0; step < table.steps(); ++step) {
    RETURN_IF_ERROR(stepper->Step(step, job::LearningRate(setup.spec, table.EpochOf(step))));
    RETURN_IF_ERROR(books.AfterStep(step));
    if (table.EvaluatesAfter(step)) {
      ASSIGN_OR_RETURN(const v1::Evaluation evaluation, evaluator.Run());
      RETURN_IF_ERROR(books.AfterEvaluation(evaluation));
    }
  }

  RETURN_IF_ERROR(me.backend.Download(lanes.state(), ops::WritableBytesOf(weights.state)));
  for (auto& [name, count] : weights.batches_tracked) count += table.steps();
  return At(absl::StrCat("after step ", table.steps()), weights.Export(setup.model));
}

}  // namespace lockstep::train
