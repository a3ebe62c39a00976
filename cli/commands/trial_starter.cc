#include "cli/commands/trial_starter.h"

#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "base/process.h"
#include "base/text.h"
#include "cli/connect.h"
#include "cli/run/submission.h"
#include "job/state.h"

namespace lockstep::cli {
namespace {

class SubmittedTrial : public RunningTrial {
 public:
  SubmittedTrial(history::Runs& runs, std::string id) : runs_(runs), id_(std::move(id)) {}

  absl::StatusOr<v1::Job> Look() override { return runs_.Get(id_); }

  absl::Status Stop() override {
    const absl::Status status = runs_.Ask(id_, history::Runs::Action::kCancel, 0);
    // It may just have ended.
    return absl::IsFailedPrecondition(status) ? absl::OkStatus() : status;
  }

 private:
  history::Runs& runs_;
  const std::string id_;
};

class LocalTrial : public RunningTrial {
 public:
  LocalTrial(history::Runs& runs, const Path& folder, double started,
             std::unique_ptr<ChildProcess> process)
      : runs_(runs),
        folder_(Printable(RealPath(folder).string())),
        started_(started),
        process_(std::move(process)) {}
  LocalTrial(const LocalTrial&) = delete;
  // Once its job has ended, it has only to close its cluster.
  ~LocalTrial() override { process_->Wait(std::chrono::seconds(10)); }

  absl::StatusOr<v1::Job> Look() override {
    const bool gone = process_->Wait({}).has_value();
    process_->Read({}).IgnoreError();
    if (const std::string text = process_->ReadErrors(); !text.empty()) last_words_ = text;
    if (id_.empty()) {
      ASSIGN_OR_RETURN(const std::vector<v1::Job> latest, runs_.List(1000));
      for (const v1::Job& job : latest) {
        if (job.folder() == folder_ && job.submitted_at() >= started_) id_ = job.id();
      }
    }
    ASSIGN_OR_RETURN(v1::Job job, id_.empty() ? v1::Job() : runs_.Get(id_));
    if (gone && id_.empty()) {
      job.set_state(v1::JOB_STATE_FAILED);
      const std::string_view text = absl::StripTrailingAsciiWhitespace(last_words_);
      job.mutable_failure()->set_message(
          Printable(absl::StripPrefix(text.substr(text.rfind('\n') + 1), "lockstep: ")));
    }
    // At max_seconds.
    if (gone && !job::HasEnded(job.state())) job.set_state(v1::JOB_STATE_CANCELLED);
    return job;
  }

  absl::Status Stop() override {
    process_->Signal(SIGTERM);
    return absl::OkStatus();
  }

 private:
  history::Runs& runs_;
  const std::string folder_;
  const double started_;
  const std::unique_ptr<ChildProcess> process_;
  std::string id_;
  std::string last_words_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RunningTrial>> SubmitTrial(const ClientOptions& options,
                                                          history::Runs& runs,
                                                          const JobArguments& job) {
  ASSIGN_OR_RETURN(const auto client, Connect(options));
  ASSIGN_OR_RETURN(auto file, job::JobFile::Load(job.file, job.settings));
  ASSIGN_OR_RETURN(const JobInputs inputs, PrepareJob(file, DataPlace::kOnWorkers));
  ASSIGN_OR_RETURN(const v1::Job submitted, SubmitJob(client, file, inputs, ""));
  return std::make_unique<SubmittedTrial>(runs, submitted.id());
}

absl::StatusOr<std::unique_ptr<RunningTrial>> TrainTrial(history::Runs& runs,
                                                         const JobArguments& job,
                                                         const std::string& folder, int threads) {
  std::vector<std::string> arguments = {"lockstep", "train", job.file, "--out=" + folder,
                                        absl::StrCat("--threads=", threads)};
  for (const std::string& setting : job.settings) arguments.push_back("--set=" + setting);
  const double started = UnixSeconds();
  ASSIGN_OR_RETURN(auto process, ChildProcess::Start({.arguments = std::move(arguments),
                                                      .signal_when_orphaned = SIGTERM,
                                                      .capture_errors = true}));
  return std::make_unique<LocalTrial>(runs, folder, started, std::move(process));
}

}  // namespace lockstep::cli
