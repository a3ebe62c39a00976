// The commands that are a cluster's processes.

#include "base/log.h"
#include "base/process.h"
#include "base/s3_url.h"
#include "cli/flags/command_line.h"
#include "cli/flags/options.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "coordinator/run.h"
#include "server/run.h"
#include "web/site.h"
#include "worker/gpus.h"
#include "worker/probe.h"
#include "worker/run.h"
#include "worker/trainer.h"

namespace lockstep::cli {
namespace {

Result Done(const absl::Status& status) { return status.ok() ? Result(Exit::kDone) : status; }

// Returns what is wrong with it.
std::string CheckDataRoot(const std::string& root) {
  return S3Url::IsOne(root) ? std::string(S3Url::Parse(root).status().message())
                            : CLI::ExistingDirectory(root);
}

class ServiceCommands {
 public:
  explicit ServiceCommands(CommandLine& line) : line_(line) {
    AddServices();
    AddChildren();
  }

 private:
  static void AddMemory(CLI::App& command, int64_t& bytes) {
    bytes = TotalMemory();
    AddSize(command, "--memory", bytes,
            "The memory that jobs may use, such as 16GiB (default: all)");
  }

  CLI::App& Service(const std::string& name, const std::string& help, rpc::HostOptions& host,
                    std::function<absl::Status()> run) {
    host.on_ready = [this, name](const std::string& grpc, const std::string& http,
                                 const std::string& token) {
      const bool has_page = name == "coordinator";
      const std::string url = web::PageUrl(http, token);
      if (line_.json()) Print(AddressesJson(grpc, http, has_page ? url : ""));
      Log(name, " listening on ", grpc, has_page ? ", with its page at " : ", with metrics at ",
          url, has_page ? "" : "/metrics");
    };
    CLI::App& command = line_.Command("A cluster's processes", name, help,
                                      [run = std::move(run)] { return Done(run()); });
    command
        .add_option("--listen", host.listen,
                    "The address to serve gRPC on; port 0 picks a free port")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command
        .add_option("--http", host.http,
                    "The address to serve /metrics on, and a coordinator's web UI")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command
        .add_option(
            "--advertise", host.advertise,
            "The address at which other machines reach this process, if it differs from --listen")
        ->type_name("HOST[:PORT]");
    line_.AddCredentials(command);
    command.add_flag("--insecure", host.insecure,
                     "Allow listening on addresses other than loopback without TLS");
    command.add_flag_callback("--quiet", [] { SetQuiet(true); }, "Log only warnings");
    command.add_flag("--json",
                     "Print the gRPC and HTTP addresses as JSON once the process is ready");
    return command;
  }

  template <class Options>
  static void AddNode(CLI::App& command, Options& options) {
    AddCoordinator(command, options.coordinator);
    AddMemory(command, options.memory_bytes);
    command
        .add_option(
            "--machine", options.host.machine,
            "The machine's name, for scheduling and `lockstep drain` (default: the host name)")
        ->type_name("NAME");
  }

  void AddServices() {
    CLI::App& coordinator = Service(
        "coordinator", "Run the coordinator, which queues jobs and schedules them on workers",
        coordinator_.host, [this] { return coordinator::Run(coordinator_); });
    coordinator
        .add_option("--state", coordinator_.state,
                    "The folder for the job database and the artifacts")
        ->type_name("DIR")
        ->capture_default_str();
    coordinator
        .add_option("--artifacts", coordinator_.artifacts,
                    "Store checkpoints, weights and uploads in S3 instead of under --state")
        ->type_name("s3://BUCKET/PREFIX");
    coordinator
        .add_option("--heartbeat-timeout", coordinator_.heartbeat_timeout_seconds,
                    "Consider a worker or server lost after this long without a heartbeat")
        ->type_name("SECONDS")
        ->check(CLI::Range(1.0, 3600.0).description(""))
        ->capture_default_str();
    coordinator
        .add_option("--retain-days", coordinator_.retention_days,
                    "Delete jobs this many days after they end (default: never)")
        ->type_name("DAYS")
        ->check(CLI::Range(0.0, 1e5).description(""));
    AddCount(coordinator, "--max-rate", coordinator_.calls_a_second, 1'000'000,
             "The rate limit, in API calls per second for each account or host")
        ->capture_default_str();
    AddList(coordinator, "--webhook", coordinator_.webhooks, "NAME=URL",
            "Define a webhook: when a job with `webhook: NAME` ends, POST its result to URL");
    AddTrustedNetwork(coordinator, coordinator_.trusted_network);
    coordinator.add_flag("--temporary", coordinator_.temporary)->group("");
    coordinator.add_option("--first-id", coordinator_.first_id)->group("");

    CLI::App& worker =
        Service("worker", "Run a worker, which trains the cluster's jobs on this machine",
                worker_.host, [this] { return worker::Run(worker_); });
    AddNode(worker, worker_);
    AddList(worker, "--label", worker_.labels, "NAME[=VALUE]",
            "Add a label that jobs can select with workers.labels");
    AddCount(worker, "--threads", worker_.threads, 1024, "The number of training threads")
        ->capture_default_str();
    worker
        .add_option(
            "--data-root", worker_.data_roots,
            "Allow jobs to read data under this folder or s3://BUCKET/PREFIX; may be repeated")
        ->type_name("DIR")
        ->check(CheckDataRoot)
        ->allow_extra_args(false);
    worker
        .add_option("--interface", worker_.interface,
                    "The network interface for allreduce (default: that of --listen)")
        ->type_name("NAME");
    worker
        .add_option("--gpus", worker_.gpus,
                    "The GPUs to use: all, none, or a list such as 0,2. Each acts as one worker")
        ->type_name("LIST")
        ->capture_default_str();
    worker.add_option("--ports", worker_.ports, "The range of ports for allreduce (default: any)")
        ->type_name("FIRST-LAST");

    CLI::App& server = Service("server", "Run a parameter server", server_.host,
                               [this] { return server::Run(server_); });
    AddNode(server, server_);
    AddCount(server, "--threads", server_.threads, 1024,
             "The number of threads for each job's optimizer step")
        ->capture_default_str();
  }

  // Those that a worker starts.
  void AddChildren() {
    line_.Command("", "trainer", "", [] { return Done(worker::RunTrainer()); });
    line_.Command("", "gpu-check", "", [this] { return Done(worker::RunGpuCheck(gpu_)); })
        .add_option("GPU", gpu_);
    line_.Command("", "prober", "", [] { return Done(worker::RunProber()); });
  }

  CommandLine& line_;
  std::optional<int> gpu_;
  coordinator::Options coordinator_ = {.host = {kDefaultCoordinator, "127.0.0.1:7118"},
                                       .state = StateFolder()};
  worker::Options worker_ = {.coordinator = kDefaultCoordinator, .threads = AvailableCores()};
  server::Options server_ = {.coordinator = kDefaultCoordinator};
};

}  // namespace

void AddServiceCommands(CommandLine& line) { line.Add<ServiceCommands>(); }

}  // namespace lockstep::cli
