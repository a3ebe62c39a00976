// The commands of a cluster's users and admins.

#include "cli/commands/credentials.h"
#include "cli/flags/command_line.h"
#include "cli/flags/options.h"
#include "history/runs.h"

namespace lockstep::cli {
namespace {

class ClusterCommands {
 public:
  explicit ClusterCommands(CommandLine& line) : line_(line) {
    AddClients();
    AddBrowsers();
    AddInvestigators();
    AddSweeps();
    AddManagers();
  }

 private:
  CLI::App& Client(const std::string& name, const std::string& help,
                   std::function<Result()> action) {
    CLI::App& command = line_.Command("With a cluster", name, help, std::move(action));
    AddCoordinator(command, client_.coordinator);
    line_.AddCredentials(command);
    command.add_flag("--json", client_.json, "Print JSON");
    return command;
  }

  CLI::App& AboutJob(const std::string& name, const std::string& help,
                     std::function<Result()> action) {
    CLI::App& command = Client(name, help, std::move(action));
    command.add_option("ID", id_, "The job's ID")->required()->type_name("");
    return command;
  }

  void AddClients() {
    CLI::App& submit = Client("submit", "Submit a job to the cluster's queue",
                              [this] { return Submit(client_, submit_); });
    AddJob(submit, submit_.job);
    AddCount(submit, "--workers", submit_.workers, 4096,
             "Use up to this many workers; short for --set workers.max=N");
    submit.add_flag("--upload-data", submit_.upload_data,
                    "Upload the data at data.path, unless the cluster already has a copy");
    submit
        .add_option("--request-id", submit_.request_id,
                    "An idempotency key: submitting again with the same key returns the first job")
        ->type_name("TEXT");
    AboutJob("priority", "Change a job's priority",
             [this] { return SetPriority(client_, id_, priority_); })
        .add_option("N", priority_, "The new priority, from -1000 to 1000; higher runs first")
        ->required()
        ->type_name("");
    CLI::App& remove =
        Browser("delete", "Delete jobs that have ended; a local run keeps its folder",
                [this] { return Delete(client_, ids_, only_artifacts_); });
    remove.add_option("ID", ids_, "The job's ID")->required()->type_name("");
    remove.add_flag(
        "--artifacts", only_artifacts_,
        "Delete only their weights, checkpoints, traces and uploads, and keep their history");
    line_.AddAttached(
        AboutJob("watch", "Show a job's progress until it ends; the exit code says how it ended",
                 [this] { return Watch(client_, id_, line_.attached()); }));
    AboutJob("pause", "Checkpoint a job and pause it, which frees its workers",
             [this] { return Pause(client_, id_); });
    AboutJob("resume", "Put a paused job back in the queue",
             [this] { return Resume(client_, id_); });
    AboutJob("cancel", "Checkpoint a job and cancel it", [this] {
      return Cancel(client_, id_, now_);
    }).add_flag("--now", now_, "Cancel at once, and lose the steps since the last checkpoint");
    CLI::App& fetch = AboutJob("fetch", "Download a job's results",
                               [this] { return Fetch(client_, id_, out_, follow_); });
    fetch.add_option("--out", out_, "The folder to download into, or s3://BUCKET/PREFIX")
        ->type_name("DIR")
        ->required();
    fetch.add_flag("-f,--follow", follow_,
                   "Keep updating the folder's TensorBoard files until the job ends");
    Client("workers", "List workers and parameter servers",
           [this] { return ListWorkers(client_); });
    Client("doctor", "Check this machine's devices, or a cluster's network",
           [this] { return Doctor(client_, whole_cluster_); })
        .add_flag("--cluster", whole_cluster_,
                  "Also measure latency and bandwidth between each pair of workers");
  }

  CLI::App& Browser(const std::string& name, const std::string& help,
                    std::function<Result()> action) {
    CLI::App& command =
        *Client(name, help, std::move(action)).group("With a cluster, or with --local");
    command.add_flag("--local", client_.local,
                     "Use the runs of `lockstep train` on this machine instead of a cluster");
    return command;
  }

  void AddBrowsers() {
    CLI::App& jobs =
        Browser("jobs", "List jobs, newest first", [this] { return ListJobs(client_, query_); });
    jobs.add_option("--where", query_.conditions,
                    "Filter by a key or a result, such as 'optimizer.lr<0.01', 'top1>0.9' or "
                    "'name=res*'; may be repeated")
        ->type_name("CONDITION")
        ->allow_extra_args(false);
    for (const std::string key : {"project", "name", "state", "sweep"}) {
      jobs.add_option_function<std::string>(
              "--" + key,
              [this, key](const auto& value) {
                query_.conditions.push_back(absl::StrCat(key, "=", value));
              },
              "Short for --where " + key + "=...")
          ->type_name("PATTERN");
    }
    jobs.add_option_function<std::vector<std::string>>(
            "--tag",
            [this](const auto& tags) {
              for (const std::string& tag : tags) query_.conditions.push_back("tag=" + tag);
            },
            "List only jobs with this tag")
        ->type_name("PATTERN")
        ->allow_extra_args(false);
    jobs.add_option("--sort", query_.sort,
                    "Sort by loss, a metric, speed, seconds, or any key of the job file")
        ->type_name("KEY");
    jobs.add_flag("--reverse", query_.reverse, "Reverse the order");
    AddCount(jobs, "--limit", query_.limit, 1'000'000, "The maximum number to list")
        ->capture_default_str();

    const auto add_ids = [](CLI::App& command, auto& ids) -> CLI::App& {
      command.add_option("ID", ids, "The job's ID")->required()->type_name("");
      return command;
    };
    add_ids(Browser("status", "Show a job's state, progress and results",
                    [this] { return ShowStatus(client_, id_); }),
            id_);
    CLI::App& logs =
        add_ids(Browser("logs", "Show a job's log, with the worker that wrote each line",
                        [this] { return ShowLogs(client_, id_, log_worker_, follow_); }),
                id_);
    logs.add_option("--worker", log_worker_, "Show only the lines from this worker or host")
        ->type_name("NAME");
    logs.add_flag("-f,--follow", follow_, "Keep printing new lines until the job ends");
    add_ids(Browser("compare", "Compare jobs: the settings in which they differ, and their results",
                    [this] { return Compare(client_, ids_); }),
            ids_);
    CLI::App& annotate = add_ids(Browser("annotate", "Change jobs' tags or notes",
                                         [this] { return Annotate(client_, ids_, annotate_); }),
                                 ids_);
    AddList(annotate, "--tag", annotate_.add_tags, "TAG", "Add a tag");
    AddList(annotate, "--untag", annotate_.remove_tags, "TAG", "Remove a tag");
    annotate
        .add_option_function<std::string>(
            "--notes", [this](const auto& text) { annotate_.notes = text; }, "Replace the notes")
        ->type_name("TEXT");
    add_ids(Browser("curves", "Print the metrics of every step and evaluation as CSV",
                    [this] { return ExportCurves(client_, ids_); }),
            ids_);
  }

  void AddInvestigators() {
    CLI::App& profile =
        Browser("profile", "Show where a job spends its time; a running job is traced first",
                [this] { return Profile(client_, profile_); });
    profile.add_option("DIR|ID", profile_.target, "A run's folder, or a job's ID")
        ->required()
        ->type_name("");
    AddCount(profile, "--steps", profile_.steps, 1'000'000, "The number of steps to trace")
        ->capture_default_str();
    profile.add_option("--out", profile_.out, "The file to write the job's trace to")
        ->type_name("FILE")
        ->capture_default_str();
  }

  void AddSweeps() {
    CLI::App& sweep = Browser("sweep", "Run a hyperparameter sweep, optionally pruning poor trials",
                              [this] { return Sweep(client_, sweep_); });
    CLI::Option* file =
        sweep.add_option("SWEEP.yaml", sweep_.file, "The sweep file")->type_name("");
    AddSettings(sweep, sweep_.settings);
    sweep
        .add_option("--out", sweep_.out,
                    "The folder for a local sweep's trials (default: a new one in ./runs)")
        ->type_name("DIR");
    sweep.add_flag("--upload-data", sweep_.upload_data,
                   "Upload the data at data.path, unless the cluster already has a copy");
    sweep.add_flag("--detach", sweep_.detach,
                   "Start the sweep and exit, leaving it to run in the background");
    CLI::Option* watch =
        sweep
            .add_option("--watch", sweep_.watch,
                        "Show a sweep's progress until it ends; the exit code says how it ended")
            ->type_name("ID")
            ->excludes(file);
    sweep.add_option("--cancel", sweep_.cancel, "Cancel a sweep and its trials")
        ->type_name("ID")
        ->excludes(file, watch);
    sweep.add_option("--take-over", sweep_.take_over)->group("");
    AddCount(Browser("sweeps", "List sweeps, newest first",
                     [this] { return ListSweeps(client_, query_.limit); }),
             "--limit", query_.limit, 1'000'000, "The maximum number to list")
        ->capture_default_str();
  }

  void AddManagers() {
    constexpr char kGroup[] = "For a cluster's admin";
    const auto marker = [&](const std::string& name, const std::string& help,
                            std::function<Result()> action) -> CLI::App& {
      CLI::App& command = *Client(name, help, std::move(action)).group(kGroup);
      command.add_option("NAME", id_, "The name of a machine, or of one worker or server on it")
          ->required()
          ->type_name("");
      return command;
    };
    marker("drain", "Move jobs off a machine, and stop scheduling new ones on it", [this] {
      return MarkNodes(client_, id_, !undo_, {});
    }).add_flag("--undo", undo_, "Schedule jobs on it again, even if it was set aside as faulty");
    marker("label", "Label a machine's workers, so that jobs can select them with workers.labels",
           [this] { return MarkNodes(client_, id_, std::nullopt, labels_); })
        .add_option("LABEL", labels_, "NAME or NAME=VALUE sets a label, and NAME- removes it")
        ->required()
        ->type_name("");
    Client("backup", "Back up a running coordinator's database and artifacts",
           [this] { return BackUp(client_, out_); })
        .group(kGroup)
        ->add_option("DIR", out_, "A new folder, or an earlier backup to update")
        ->required()
        ->type_name("");

    CLI::App& keys = line_.Command(kGroup, "credentials",
                                   "Create or update a cluster's certificates, accounts and tokens",
                                   [this] { return ManageCredentials(credentials_); });
    keys.add_option("DIR", credentials_.folder, "The folder that holds the credentials")
        ->required()
        ->type_name("");
    AddList(keys, "--host", credentials_.hosts, "NAME",
            "Add a host name or IP address of the coordinator to its certificate, for browsers");
    AddList(keys, "--metrics", credentials_.scrapers, "NAME",
            "Add an account that can only read metrics");
    AddList(keys, "--viewer", credentials_.viewers, "NAME", "Add an account with read-only access");
    AddList(keys, "--user", credentials_.users, "NAME",
            "Add an account that can submit jobs and manage its own");
    AddList(keys, "--admin", credentials_.admins, "NAME", "Add an account with full access");
    AddList(keys, "--revoke", credentials_.revoked, "NAME",
            "Remove an account, which invalidates its token");
    keys.add_flag("--renew", credentials_.renew, "Issue a new TLS certificate for the cluster");
    keys.add_flag("--json", credentials_.json, "Print JSON");
  }

  CommandLine& line_;
  ClientOptions client_;
  CredentialsOptions credentials_;
  SubmitOptions submit_;
  JobQuery query_;
  ProfileOptions profile_ = {.steps = history::Runs::kUsualTraceSteps};
  SweepOptions sweep_;
  AnnotateOptions annotate_;
  std::string id_;
  std::vector<std::string> ids_;
  std::vector<std::string> labels_;
  std::string out_;
  std::string log_worker_;
  int priority_ = 0;
  bool only_artifacts_ = false;
  bool undo_ = false;
  bool now_ = false;
  bool follow_ = false;
  bool whole_cluster_ = false;
};

}  // namespace

void AddClusterCommands(CommandLine& line) { line.Add<ClusterCommands>(); }

}  // namespace lockstep::cli
