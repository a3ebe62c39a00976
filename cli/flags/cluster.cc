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
    command.add_option("ID", id_, "The job's number")->required()->type_name("");
    return command;
  }

  void AddClients() {
    CLI::App& submit = Client("submit", "Queue a job", [this] { return Submit(client_, submit_); });
    AddJob(submit, submit_.job);
    submit.add_flag("--upload-data", submit_.upload_data,
                    "Send data.path along, unless the cluster has it");
    submit
        .add_option("--request-id", submit_.request_id,
                    "Submitting again with it gives the first job")
        ->type_name("TEXT");
    AboutJob("priority", "Change a job's priority",
             [this] { return SetPriority(client_, id_, priority_); })
        .add_option("N", priority_, "From -1000 to 1000")
        ->required()
        ->type_name("");
    CLI::App& remove = Client("delete", "Delete jobs that have ended",
                              [this] { return Delete(client_, ids_, only_artifacts_); });
    remove.add_option("ID", ids_, "The job's number")->required()->type_name("");
    remove.add_flag("--artifacts", only_artifacts_,
                    "Only their weights, checkpoints, traces and uploads");
    line_.AddAttached(AboutJob("watch", "Follow a job, and exit as it does",
                               [this] { return Watch(client_, id_, line_.attached()); }));
    AboutJob("pause", "Save a job and free its workers", [this] { return Pause(client_, id_); });
    AboutJob("resume", "Queue a paused job again", [this] { return Resume(client_, id_); });
    AboutJob("cancel", "Save a job and end it", [this] {
      return Cancel(client_, id_, now_);
    }).add_flag("--now", now_, "Give up the steps since its last checkpoint");
    CLI::App& fetch = AboutJob("fetch", "Download a job's results",
                               [this] { return Fetch(client_, id_, out_, follow_); });
    fetch.add_option("--out", out_, "The run's folder, or s3://BUCKET/PREFIX")
        ->type_name("DIR")
        ->required();
    fetch.add_flag("-f,--follow", follow_,
                   "Keep its TensorBoard files up to date until the job ends");
    Client("workers", "List workers and parameter servers",
           [this] { return ListWorkers(client_); });
    Client("doctor", "Check this machine's devices, or a cluster's network", [this] {
      return Doctor(client_, whole_cluster_);
    }).add_flag("--cluster", whole_cluster_, "Also measure the link between each pair of workers");
  }

  CLI::App& Browser(const std::string& name, const std::string& help,
                    std::function<Result()> action) {
    CLI::App& command =
        *Client(name, help, std::move(action)).group("With a cluster, or with --local");
    command.add_flag("--local", client_.local, "Use this machine's runs of `train`, not a cluster");
    return command;
  }

  void AddBrowsers() {
    CLI::App& jobs =
        Browser("jobs", "List jobs, newest first", [this] { return ListJobs(client_, query_); });
    jobs.add_option("--where", query_.conditions,
                    "Such as 'optimizer.lr<0.01', 'top1>0.9' or 'name=res*'")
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
            "Only those with this tag")
        ->type_name("PATTERN")
        ->allow_extra_args(false);
    jobs.add_option("--sort", query_.sort,
                    "By loss, a metric, speed, seconds, or any key of the job")
        ->type_name("KEY");
    jobs.add_flag("--reverse", query_.reverse, "The other way round");
    AddCount(jobs, "--limit", query_.limit, 1'000'000, "At most this many")->capture_default_str();

    const auto add_ids = [](CLI::App& command, auto& ids) -> CLI::App& {
      command.add_option("ID", ids, "The job's number")->required()->type_name("");
      return command;
    };
    add_ids(Browser("status", "Show how a job stands", [this] { return ShowStatus(client_, id_); }),
            id_);
    CLI::App& logs =
        add_ids(Browser("logs", "Show a job's output, by worker",
                        [this] { return ShowLogs(client_, id_, log_worker_, follow_); }),
                id_);
    logs.add_option("--worker", log_worker_, "Only this worker's, or this host's")
        ->type_name("NAME");
    logs.add_flag("-f,--follow", follow_, "Continue until the job ends");
    add_ids(Browser("compare", "Show jobs' differing settings beside their results",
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
    add_ids(Browser("curves", "Print every step and evaluation as CSV",
                    [this] { return ExportCurves(client_, ids_); }),
            ids_);
  }

  void AddInvestigators() {
    CLI::App& profile =
        Browser("profile", "Say where a job's time goes, tracing it if it is running",
                [this] { return Profile(client_, profile_); });
    profile.add_option("DIR|ID", profile_.target, "A run's folder, or a job's number")
        ->required()
        ->type_name("");
    AddCount(profile, "--steps", profile_.steps, 1'000'000, "How many to trace")
        ->capture_default_str();
    profile.add_option("--out", profile_.out, "Where a job's trace goes")
        ->type_name("FILE")
        ->capture_default_str();
  }

  void AddSweeps() {
    CLI::App& sweep = Browser("sweep", "Search for good settings, pruning poor trials",
                              [this] { return Sweep(client_, sweep_); });
    CLI::Option* file =
        sweep.add_option("SWEEP.yaml", sweep_.file, "The sweep file")->type_name("");
    AddSettings(sweep, sweep_.settings);
    sweep
        .add_option("--out", sweep_.out, "For local trials' folders (default: a new one in ./runs)")
        ->type_name("DIR");
    sweep.add_flag("--upload-data", sweep_.upload_data,
                   "Send data.path along, unless the cluster has it");
    sweep.add_flag("--detach", sweep_.detach, "Return once it has started");
    CLI::Option* watch = sweep
                             .add_option("--watch", sweep_.watch,
                                         "Follow a sweep that has started, and exit as it does")
                             ->type_name("ID")
                             ->excludes(file);
    sweep.add_option("--cancel", sweep_.cancel, "End a sweep and its trials")
        ->type_name("ID")
        ->excludes(file, watch);
    sweep.add_option("--take-over", sweep_.take_over)->group("");
    AddCount(Browser("sweeps", "List sweeps, newest first",
                     [this] { return ListSweeps(client_, query_.limit); }),
             "--limit", query_.limit, 1'000'000, "At most this many")
        ->capture_default_str();
  }

  void AddManagers() {
    constexpr char kGroup[] = "For a cluster's admin";
    const auto marker = [&](const std::string& name, const std::string& help,
                            std::function<Result()> action) -> CLI::App& {
      CLI::App& command = *Client(name, help, std::move(action)).group(kGroup);
      command.add_option("NAME", id_, "A machine, or one of its nodes")->required()->type_name("");
      return command;
    };
    marker("drain", "Move jobs off a machine, and give it no more", [this] {
      return MarkNodes(client_, id_, !undo_, {});
    }).add_flag("--undo", undo_, "Give it jobs again, even if it was set aside");
    marker("label", "Label a machine's workers, for workers.labels",
           [this] { return MarkNodes(client_, id_, std::nullopt, labels_); })
        .add_option("LABEL", labels_, "name or name=value; name- removes it")
        ->required()
        ->type_name("");
    Client("backup", "Copy a running coordinator's state", [this] { return BackUp(client_, out_); })
        .group(kGroup)
        ->add_option("DIR", out_, "A new folder, or an earlier backup")
        ->required()
        ->type_name("");

    CLI::App& keys = line_.Command(kGroup, "credentials",
                                   "Make a cluster's certificates and tokens, or change them",
                                   [this] { return ManageCredentials(credentials_); });
    keys.add_option("DIR", credentials_.folder, "Where they are kept")->required()->type_name("");
    AddList(keys, "--host", credentials_.hosts, "NAME",
            "A name or an address by which browsers reach the coordinator");
    AddList(keys, "--metrics", credentials_.scrapers, "NAME",
            "Add an account that can only read metrics");
    AddList(keys, "--viewer", credentials_.viewers, "NAME", "Add an account that can only look");
    AddList(keys, "--user", credentials_.users, "NAME",
            "Add one that can run and change its own jobs");
    AddList(keys, "--admin", credentials_.admins, "NAME", "Add one that can do anything");
    AddList(keys, "--revoke", credentials_.revoked, "NAME", "Remove an account");
    keys.add_flag("--renew", credentials_.renew, "Make a new certificate");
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
