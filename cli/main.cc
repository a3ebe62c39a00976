#include <algorithm>
#include <csignal>
#include <cstdio>
#include <functional>

#include <CLI/CLI.hpp>

#include "base/log.h"
#include "base/process.h"
#include "base/signals.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/credentials.h"
#include "cli/help.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "coordinator/run.h"
#include "history/runs.h"
#include "job/reference.h"
#include "rpc/access.h"
#include "rpc/channel.h"
#include "rpc/chunks.h"
#include "server/run.h"
#include "web/site.h"
#include "worker/gpus.h"
#include "worker/probe.h"
#include "worker/run.h"
#include "worker/trainer.h"

namespace lockstep::cli {
namespace {

Result Done(const absl::Status& status) { return status.ok() ? Result(Exit::kDone) : status; }

// The flags of every subcommand, and what each subcommand does with them.
class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", absl::StrCat("lockstep ", kVersion));
    app_.require_subcommand(1);
    app_.footer("Start with: lockstep train examples/mnist_mlp.yaml");
    AddTrain();
    AddModelUsers();
    AddClients();
    AddBrowsers();
    AddInvestigators();
    AddManagers();
    AddServices();
    AddHelpers();
  }

  Result Run(int argc, char** argv) {
    const std::vector<std::string> words(argv + 1, argv + argc);
    // Known before parsing, so that a parsing error is JSON too.
    json_ = std::ranges::find(words, "--json") != words.end();
    if (words.empty()) {
      Print(app_.help());
      return Exit::kBadInput;
    }
    RETURN_IF_ERROR(CheckCommandName(words[0]));
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return Exit::kDone;
    } catch (const CLI::ParseError& error) {
      return BadInput(error.what(), "; see --help");
    }
    // Through the variable, the processes that this one starts have them too.
    if (!credentials_file_.empty()) setenv(rpc::kCredentialsVariable, credentials_file_.c_str(), 1);
    RETURN_IF_ERROR(UsesNetwork(*app_.get_subcommands()[0]) ? rpc::LoadAccess() : absl::OkStatus());
    if (attached_) StopAtEndOfInput();
    return action_();
  }

  bool json() const { return json_; }

 private:
  static bool UsesNetwork(const CLI::App& command) {
    return command.get_group().empty() || command.get_option_no_throw("--credentials") != nullptr ||
           command.get_option_no_throw("--http") != nullptr;
  }

  absl::Status CheckCommandName(const std::string& word) {
    std::vector<std::string> names;
    for (const CLI::App* command : app_.get_subcommands(nullptr)) {
      if (command->get_name() == word || word.starts_with('-')) return absl::OkStatus();
      if (!command->get_group().empty()) names.push_back(command->get_name());
    }
    return BadInput("there is no command ", Quoted(word), "; ", Suggest(word, names));
  }

  CLI::App& Command(const std::string& group, const std::string& name, const std::string& help,
                    std::function<Result()> action) {
    CLI::App& command = *app_.add_subcommand(name, help)->group(group)->footer(ExamplesOf(name));
    command.callback([this, action = std::move(action)] { action_ = action; });
    return command;
  }

  static void AddSettings(CLI::App& command, std::vector<std::string>& settings) {
    command.add_option("--set", settings, "Change a key of the job, as in optimizer.lr=0.1")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
  }

  static void AddJob(CLI::App& command, JobArguments& job) {
    command.add_option("JOB.yaml", job.file, "The job file")->type_name("");
    command.add_option("--from", job.from, "Take an earlier job in place of a file")
        ->type_name("ID");
    AddSettings(command, job.settings);
    command.add_option("--resume", job.resume, "Go on from a run's folder, or from one checkpoint")
        ->type_name("DIR|FILE");
  }

  template <class Number>
  static CLI::Option* AddCount(CLI::App& command, const std::string& flag, Number& value, int most,
                               const std::string& help) {
    return command.add_option(flag, value, help)
        ->type_name("N")
        ->check(CLI::Range(1, most).description(""));
  }

  template <class Address>
  static void AddCoordinator(CLI::App& command, Address& address) {
    command.add_option("--coordinator", address, "The coordinator's address")
        ->type_name("HOST:PORT")
        ->envname("LOCKSTEP_COORDINATOR")
        ->default_str(kDefaultCoordinator);
  }

  void AddCredentials(CLI::App& command) {
    command
        .add_option("--credentials", credentials_file_,
                    "For TLS and the token (or LOCKSTEP_CREDENTIALS)")
        ->type_name("FILE");
  }

  static CLI::Option* AddList(CLI::App& command, const std::string& flag,
                              std::vector<std::string>& values, const std::string& type,
                              const std::string& help) {
    return command.add_option(flag, values, help)->type_name(type)->allow_extra_args(false);
  }

  static void AddMemory(CLI::App& command, int64_t& bytes) {
    bytes = TotalMemory();
    command.add_option("--memory", bytes, "For jobs, such as 16GiB (default: all)")
        ->type_name("SIZE")
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
  }

  // For `lockstep.fit`, so that training stops if Python dies.
  void AddAttached(CLI::App& command) { command.add_flag("--attached", attached_)->group(""); }

  static void AddTrustedNetwork(CLI::App& command, bool& trusted) {
    command.add_flag("--trusted-network", trusted,
                     "Let NCCL and UCC carry gradients between machines, unencrypted");
  }

  void AddTrain() {
    CLI::App& train = Command("On this machine", "train", "Train a job on a private cluster",
                              [this] { return Train(train_); });
    AddJob(train, train_.job);
    AddCount(train, "--workers", train_.workers, 256, "Worker processes (default: the job's)");
    AddCount(train, "--servers", train_.servers, 256, "Use this many parameter servers");
    AddCount(train, "--threads", train_.threads, 1024,
             "For each worker (default: its share of the cores)");
    train.add_option("--out", train_.out, "The run's folder (default: a new one in ./runs)")
        ->type_name("DIR");
    train.add_option("--http", train_.http, "Where Prometheus can discover the private cluster")
        ->type_name("HOST:PORT");
    train
        .add_option("--rank", train_.ranks.rank,
                    "Of this process, if several run the job (or RANK)")
        ->type_name("N");
    AddCount(train, "--world-size", train_.ranks.world_size, 4096, "How many do (or WORLD_SIZE)");
    train
        .add_option("--dist-url", train_.ranks.dist_url,
                    "Where rank 0 listens (or MASTER_ADDR and MASTER_PORT)")
        ->type_name("HOST:PORT");
    train.add_flag("--dry-run", train_.dry_run,
                   "Check the job, and run one step and one evaluation batch");
    AddTrustedNetwork(train, train_.trusted_network);
    AddAttached(train);
    train.add_flag("--json", train_.json, "Print the summary as JSON");
  }

  CLI::App& ModelUser(const std::string& name, const std::string& help,
                      std::function<Result()> action) {
    CLI::App& command = Command("On this machine", name, help, std::move(action));
    command.add_option("DIR", model_.job.file, "A run's folder, or a job file with weights")
        ->required()
        ->type_name("");
    AddSettings(command, model_.job.settings);
    AddCount(command, "--threads", model_.threads, 1024, "Default: all cores");
    command.add_flag("--best", model_.best, "Use the run's most accurate weights, not its last");
    command.add_flag("--json", model_.json, "Print JSON");
    return command;
  }

  void AddModelUsers() {
    ModelUser("evaluate", "Score a model, on its own test set or on --set data.path=DIR",
              [this] { return Evaluate(model_, model_out_); })
        .add_option("--logits", model_out_,
                    "Also write each sample's logits and label, as safetensors")
        ->type_name("FILE");
    ModelUser("inspect", "List a model's tensors, and which of them are trained",
              [this] { return Inspect(model_); });
    ModelUser("export", "Write a model as ONNX", [this] { return ExportModel(model_, model_out_); })
        .add_option("--onnx", model_out_, "The file to write")
        ->required()
        ->type_name("FILE");
    CLI::App& predict = ModelUser("predict", "Name the class of each picture",
                                  [this] { return Predict(model_, pictures_, csv_); });
    predict.add_option("PICTURE", pictures_, "Files, or folders of them")
        ->required()
        ->type_name("");
    predict.add_flag("--csv", csv_, "Print CSV")->excludes("--json");
    Command("On this machine", "models", "List the choices of model.arch", [this] {
      return ListModels(json_);
    }).add_flag("--json", "Print JSON");
  }

  CLI::App& Client(const std::string& name, const std::string& help,
                   std::function<Result()> action) {
    CLI::App& command = Command("With a cluster", name, help, std::move(action));
    AddCoordinator(command, client_.coordinator);
    AddCredentials(command);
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
    AddAttached(AboutJob("watch", "Follow a job, and exit as it does",
                         [this] { return Watch(client_, id_, attached_); }));
    AboutJob("pause", "Save a job and free its workers", [this] { return Pause(client_, id_); });
    AboutJob("resume", "Queue a paused job again", [this] { return Resume(client_, id_); });
    AboutJob("cancel", "Save a job and end it", [this] {
      return Cancel(client_, id_, now_);
    }).add_flag("--now", now_, "Give up the steps since its last checkpoint");
    CLI::App& fetch = AboutJob("fetch", "Download a job's results",
                               [this] { return Fetch(client_, id_, out_, follow_); });
    fetch.add_option("--out", out_, "The run's folder")->type_name("DIR")->required();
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
    for (const std::string key : {"project", "name", "state"}) {
      jobs.add_option_function<std::string>(
              "--" + key,
              [this, key](const auto& value) {
                query_.conditions.push_back(absl::StrCat(key, "=", value));
              },
              "Short for --where " + key + "=...")
          ->type_name("PATTERN");
    }
    jobs.add_option("--sort", query_.sort, "By top1, loss, speed, seconds, or any key of the job")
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
    logs.add_flag("-f,--follow", follow_, "Go on until the job ends");
    add_ids(Browser("compare", "Show jobs' differing settings beside their results",
                    [this] { return Compare(client_, ids_); }),
            ids_);
    add_ids(Browser("curves", "Print every step and evaluation as CSV",
                    [this] { return ExportCurves(client_, ids_); }),
            ids_);

    CLI::App& ui = Command("On this machine", "ui", "Serve a web page of this machine's runs",
                           [this] { return ServePage(page_.http, page_.insecure, json_); });
    ui.add_option("--http", page_.http, "Port 0 picks a free one")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    ui.add_flag("--insecure", page_.insecure, "Allow addresses other than loopback, without TLS");
    ui.add_flag("--json", "Print the address as JSON, once it is served");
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

    CLI::App& sweep = Browser("sweep", "Search for good settings, stopping poor trials early",
                              [this] { return Sweep(client_, sweep_); });
    sweep.add_option("SWEEP.yaml", sweep_.file, "The sweep file")->required()->type_name("");
    AddSettings(sweep, sweep_.settings);
    sweep
        .add_option("--out", sweep_.out, "For local trials' folders (default: a new one in ./runs)")
        ->type_name("DIR");

    CLI::App& replay =
        Command("On this machine", "replay", "Take one step of a run again, and look into it",
                [this] { return Replay(replay_); });
    replay.add_option("DIR", replay_.job.file, "A run's folder")->required()->type_name("");
    replay.add_option("--step", replay_.step, "Counted from 1")->required()->type_name("N");
    AddSettings(replay, replay_.job.settings);
    AddCount(replay, "--threads", replay_.threads, 1024, "Default: all cores");
    replay.add_option("--out", replay_.out, "The picture of the batch (default: DIR/step-N.png)")
        ->type_name("FILE");
    replay.add_flag("--json", replay_.json, "Print JSON");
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

    CLI::App& keys =
        Command(kGroup, "credentials", "Make a cluster's certificates and tokens, or change them",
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

  CLI::App& Service(const std::string& name, const std::string& help, rpc::HostOptions& host,
                    std::function<absl::Status()> run) {
    host.on_ready = [this, name](const std::string& grpc, const std::string& http,
                                 const std::string& token) {
      const bool has_page = name == "coordinator";
      const std::string url = web::PageUrl(http, token);
      if (json_) Print(AddressesJson(grpc, http, has_page ? url : ""));
      Log(name, " listening on ", grpc, has_page ? ", with its page at " : ", with metrics at ",
          url, has_page ? "" : "/metrics");
    };
    CLI::App& command = Command("A cluster's processes", name, help,
                                [run = std::move(run)] { return Done(run()); });
    command.add_option("--listen", host.listen, "For gRPC; port 0 picks a free one")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command.add_option("--http", host.http, "For /metrics, and a coordinator's page")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command.add_option("--advertise", host.advertise, "How others reach --listen")
        ->type_name("HOST[:PORT]");
    AddCredentials(command);
    command.add_flag("--insecure", host.insecure,
                     "Allow addresses other than loopback, without TLS");
    command.add_flag_callback("--quiet", [] { SetQuiet(true); }, "Log only warnings");
    command.add_flag("--json", "Print the two addresses as JSON, once they are served");
    return command;
  }

  template <class Options>
  static void AddNode(CLI::App& command, Options& options) {
    AddCoordinator(command, options.coordinator);
    AddMemory(command, options.memory_bytes);
    command
        .add_option("--machine", options.host.machine,
                    "For placing and draining (default: the host's name)")
        ->type_name("NAME");
  }

  void AddServices() {
    CLI::App& coordinator =
        Service("coordinator", "Queue jobs and place them on workers", coordinator_.host,
                [this] { return coordinator::Run(coordinator_); });
    coordinator.add_option("--state", coordinator_.state, "Where jobs and their results are kept")
        ->type_name("DIR")
        ->capture_default_str();
    coordinator
        .add_option("--heartbeat-timeout", coordinator_.heartbeat_timeout_seconds,
                    "Drop a node that is silent this long")
        ->type_name("SECONDS")
        ->check(CLI::Range(1.0, 3600.0).description(""))
        ->capture_default_str();
    coordinator
        .add_option("--retain-days", coordinator_.retention_days,
                    "Delete jobs this long after their end (default: never)")
        ->type_name("DAYS")
        ->check(CLI::Range(0.0, 1e5).description(""));
    AddCount(coordinator, "--max-rate", coordinator_.calls_a_second, 1'000'000,
             "Calls a second for each account or host")
        ->capture_default_str();
    AddTrustedNetwork(coordinator, coordinator_.trusted_network);
    coordinator.add_flag("--temporary", coordinator_.temporary)->group("");
    coordinator.add_option("--first-id", coordinator_.first_id)->group("");

    CLI::App& worker = Service("worker", "Run jobs on this machine", worker_.host,
                               [this] { return worker::Run(worker_); });
    AddNode(worker, worker_);
    AddList(worker, "--label", worker_.labels, "NAME[=VALUE]", "For jobs' workers.labels");
    AddCount(worker, "--threads", worker_.threads, 1024, "For training")->capture_default_str();
    worker.add_option("--data-root", worker_.data_roots, "A folder under which jobs may read")
        ->type_name("DIR")
        ->check(CLI::Validator(CLI::ExistingDirectory).description(""))
        ->allow_extra_args(false);
    worker
        .add_option("--interface", worker_.interface, "For allreduce (default: that of --listen)")
        ->type_name("NAME");
    worker.add_option("--gpus", worker_.gpus, "Each is a slot: all, none, or such as 0,2")
        ->type_name("LIST")
        ->capture_default_str();
    worker.add_option("--ports", worker_.ports, "For allreduce (default: any)")
        ->type_name("FIRST-LAST");

    CLI::App& server = Service("server", "Be a parameter server", server_.host,
                               [this] { return server::Run(server_); });
    AddNode(server, server_);
    AddCount(server, "--threads", server_.threads, 1024, "For each job's update")
        ->capture_default_str();
  }

  std::vector<CommandWords> Words() {
    std::vector<CommandWords> all;
    for (const CLI::App* command : app_.get_subcommands(nullptr)) {
      if (command->get_group().empty()) continue;
      CommandWords& words = all.emplace_back(command->get_name(), command->get_description());
      for (const CLI::Option* option : command->get_options()) {
        if (!option->get_group().empty())
          std::ranges::copy(option->get_lnames(), std::back_inserter(words.flags));
      }
    }
    return all;
  }

  void AddHelpers() {
    CLI::App& dataset = Command("On this machine", "dataset",
                                "Find or download a named data set, and print its folder",
                                [this] { return ProvideDataset(dataset_, json_); });
    dataset.add_option("NAME", dataset_, "mnist, fashion_mnist, cifar10 or cifar100")
        ->required()
        ->type_name("");
    dataset.add_flag("--json", "Print JSON");
    Command("On this machine", "keys", "List the keys of a job file", [] {
      Print(job::KeyReference());
      return Exit::kDone;
    });
    Command("On this machine", "completion", "Print a script that completes commands in a shell",
            [this] {
              Print(CompletionScript(shell_, Words()));
              return Exit::kDone;
            })
        .add_option("SHELL", shell_, "bash, zsh or fish")
        ->required()
        ->type_name("")
        ->check(CLI::IsMember({"bash", "zsh", "fish"}).description(""));
    for (const auto& [name, write] :
         {std::pair{"samples", &WriteSamples}, {"first-step", &WriteFirstStep}}) {
      CLI::App& command =
          Command("", name, "", [this, write] { return write(model_.job, model_out_); });
      command.add_option("JOB", model_.job.file)->required();
      command.add_option("FILE", model_out_)->required();
      command.add_flag("--json");
    }
    Command("", "trainer", "", [] { return Done(worker::RunTrainer()); });
    Command("", "gpu-check", "", [this] {
      return Done(worker::RunGpuCheck(gpu_));
    }).add_option("GPU", gpu_);
    Command("", "prober", "", [] { return Done(worker::RunProber()); });
  }

  CLI::App app_{"Distributed training that gives the same weights however many workers run.",
                "lockstep"};
  std::function<Result()> action_;
  bool json_ = false;

  TrainOptions train_;
  ModelOptions model_;
  std::string model_out_;
  std::vector<std::string> pictures_;
  bool csv_ = false;
  ClientOptions client_;
  std::string credentials_file_;
  CredentialsOptions credentials_;
  SubmitOptions submit_;
  int priority_ = 0;
  bool only_artifacts_ = false;
  bool undo_ = false;
  bool now_ = false;
  bool attached_ = false;
  std::vector<std::string> labels_;
  std::string shell_;
  std::string id_;
  std::string out_;
  std::string dataset_;
  std::vector<std::string> ids_;
  std::string log_worker_;
  bool follow_ = false;
  JobQuery query_;
  ProfileOptions profile_ = {.steps = history::Runs::kUsualTraceSteps};
  SweepOptions sweep_;
  ReplayOptions replay_;
  rpc::HostOptions page_ = {.http = "127.0.0.1:7119"};
  bool whole_cluster_ = false;
  std::optional<int> gpu_;
  coordinator::Options coordinator_ = {.host = {kDefaultCoordinator, "127.0.0.1:7118"},
                                       .state = StateFolder()};
  worker::Options worker_ = {.coordinator = kDefaultCoordinator, .threads = AvailableCores()};
  server::Options server_ = {.coordinator = kDefaultCoordinator};
};

Exit Main(int argc, char** argv) {
  // A peer that has gone, or a file over its limit, is an error to report, not a reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  CatchStopSignals();
  rpc::SilenceLibraryLogs();
  rpc::KeepChunkBuffers();
  CommandLine command_line;
  const Result result = command_line.Run(argc, argv);
  if (std::ferror(stdout) != 0) {
    PrintError("cannot write to standard output");
    return Exit::kFailed;
  }
  if (result.ok()) return *result;
  PrintError(result.status().message());
  if (command_line.json()) Print(FieldJson("error", result.status().message()));
  return IsBadInput(result.status()) ? Exit::kBadInput : Exit::kFailed;
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) { return static_cast<int>(lockstep::cli::Main(argc, argv)); }
