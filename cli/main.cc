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
#include "cli/json.h"
#include "cli/terminal.h"
#include "coordinator/run.h"
#include "job/reference.h"
#include "rpc/channel.h"
#include "rpc/chunks.h"
#include "server/run.h"
#include "worker/probe.h"
#include "worker/run.h"
#include "worker/trainer.h"

namespace lockstep::cli {
namespace {

constexpr char kDefaultCoordinator[] = "127.0.0.1:7117";

Result Done(const absl::Status& status) { return status.ok() ? Result(Exit::kDone) : status; }

Path DefaultStateFolder() {
  const Path state = Environment("XDG_STATE_HOME");
  return (state.empty() ? Path(Environment("HOME")) / ".local" / "state" : state) / "lockstep";
}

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
    return action_();
  }

  bool json() const { return json_; }

 private:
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
    CLI::App& command = *app_.add_subcommand(name, help)->group(group);
    command.callback([this, action = std::move(action)] { action_ = action; });
    return command;
  }

  static void AddSettings(CLI::App& command, JobArguments& job) {
    command.add_option("--set", job.settings, "Change a key of the job, as in optimizer.lr=0.1")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
  }

  static void AddJob(CLI::App& command, JobArguments& job) {
    command.add_option("JOB.yaml", job.file, "The job file")->required()->type_name("");
    AddSettings(command, job);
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

  static void AddCoordinator(CLI::App& command, std::string& address) {
    command.add_option("--coordinator", address, "The coordinator's address")
        ->type_name("HOST:PORT")
        ->envname("LOCKSTEP_COORDINATOR")
        ->default_val(kDefaultCoordinator);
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
    train.add_flag("--dry-run", train_.dry_run,
                   "Check the job, and run one step and one evaluation batch");
    train.add_flag("--json", train_.json, "Print the summary as JSON");
  }

  CLI::App& ModelUser(const std::string& name, const std::string& help,
                      std::function<Result()> action) {
    CLI::App& command = Command("On this machine", name, help, std::move(action));
    command.add_option("DIR", model_.job.file, "A run's folder, or a job file with weights")
        ->required()
        ->type_name("");
    AddSettings(command, model_.job);
    AddCount(command, "--threads", model_.threads, 1024, "Default: all cores");
    command.add_flag("--best", model_.best, "Use the run's most accurate weights, not its last");
    command.add_flag("--json", model_.json, "Print JSON");
    return command;
  }

  void AddModelUsers() {
    ModelUser("evaluate", "Score a model, on its own test set or on --set data.path=DIR",
              [this] { return Evaluate(model_); });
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
    AddJob(Client("submit", "Queue a job", [this] { return Submit(client_, job_); }), job_);
    AboutJob("status", "Show how a job stands", [this] { return ShowStatus(client_, id_); });
    AboutJob("watch", "Follow a job, and exit as it does", [this] { return Watch(client_, id_); });
    AboutJob("pause", "Save a job and free its workers", [this] { return Pause(client_, id_); });
    AboutJob("resume", "Queue a paused job again", [this] { return Resume(client_, id_); });
    AboutJob("cancel", "Stop a job", [this] { return Cancel(client_, id_); });
    AboutJob("fetch", "Download a job's results", [this] { return Fetch(client_, id_, out_); })
        .add_option("--out", out_, "The run's folder")
        ->type_name("DIR")
        ->required();
    AddCount(
        Client("jobs", "List jobs, newest first", [this] { return ListJobs(client_, limit_); }),
        "--limit", limit_, 1'000'000, "At most this many")
        ->capture_default_str();
    Client("workers", "List workers and parameter servers",
           [this] { return ListWorkers(client_); });
    Client("doctor", "Check this machine, or a cluster's network", [this] {
      return Doctor(client_, whole_cluster_);
    }).add_flag("--cluster", whole_cluster_, "Also measure the link between each pair of workers");
  }

  CLI::App& Service(const std::string& name, const std::string& help, rpc::HostOptions& host,
                    std::function<absl::Status()> run) {
    host.on_ready = [this, name](const std::string& grpc, const std::string& http) {
      if (json_) Print(AddressesJson(grpc, http));
      Log(name, " listening on ", grpc, ", with metrics at http://", http, "/metrics");
    };
    CLI::App& command = Command("A cluster's processes", name, help,
                                [run = std::move(run)] { return Done(run()); });
    command.add_option("--listen", host.listen, "For gRPC; port 0 picks a free one")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command.add_option("--http", host.http, "For /metrics")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command.add_option("--advertise", host.advertise, "How others reach --listen")
        ->type_name("HOST[:PORT]");
    command.add_flag("--insecure", host.insecure,
                     "Allow addresses other than loopback, without TLS");
    command.add_flag_callback("--quiet", [] { SetQuiet(true); }, "Log only warnings");
    command.add_flag("--json", "Print the two addresses as JSON, once they are served");
    return command;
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
    coordinator.add_flag("--temporary", coordinator_.temporary)->group("");

    CLI::App& worker = Service("worker", "Run jobs on this machine", worker_.host,
                               [this] { return worker::Run(worker_); });
    AddCoordinator(worker, worker_.coordinator);
    AddCount(worker, "--threads", worker_.threads, 1024, "For training")->capture_default_str();
    worker.add_option("--data-root", worker_.data_roots, "A folder under which jobs may read")
        ->type_name("DIR")
        ->check(CLI::Validator(CLI::ExistingDirectory).description(""))
        ->allow_extra_args(false);
    worker
        .add_option("--interface", worker_.interface, "For allreduce (default: that of --listen)")
        ->type_name("NAME");
    worker.add_option("--ports", worker_.ports, "For allreduce (default: any)")
        ->type_name("FIRST-LAST");

    CLI::App& server = Service("server", "Be a parameter server", server_.host,
                               [this] { return server::Run(server_); });
    AddCoordinator(server, server_.coordinator);
    AddCount(server, "--threads", server_.threads, 1024, "For each job's update")
        ->capture_default_str();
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
    Command("", "trainer", "", [] {
      IgnoreStopSignals();
      return Done(worker::RunTrainer());
    });
    Command("", "prober", "", [] { return Done(worker::RunProber()); });
  }

  CLI::App app_{"Distributed training that gives the same weights however many workers run.",
                "lockstep"};
  std::function<Result()> action_;
  bool json_ = false;

  TrainOptions train_;
  ModelOptions model_;
  std::vector<std::string> pictures_;
  bool csv_ = false;
  ClientOptions client_;
  JobArguments job_;
  std::string id_;
  std::string out_;
  std::string dataset_;
  int limit_ = 100;
  bool whole_cluster_ = false;
  coordinator::Options coordinator_ = {.host = {kDefaultCoordinator, "127.0.0.1:7118"},
                                       .state = DefaultStateFolder()};
  worker::Options worker_ = {.threads = AvailableCores()};
  server::Options server_;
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

// NOLINTNEXTLINE(bugprone-exception-escape): only a wrongly declared flag throws, which is our bug.
int main(int argc, char** argv) { return static_cast<int>(lockstep::cli::Main(argc, argv)); }
