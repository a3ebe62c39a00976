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
    AddSize(command, "--memory", bytes, "For jobs, such as 16GiB (default: all)");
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
    command.add_option("--listen", host.listen, "For gRPC; port 0 picks a free one")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command.add_option("--http", host.http, "For /metrics, and a coordinator's page")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    command.add_option("--advertise", host.advertise, "How others reach --listen")
        ->type_name("HOST[:PORT]");
    line_.AddCredentials(command);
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
        .add_option("--artifacts", coordinator_.artifacts,
                    "Keep checkpoints, weights and uploads there")
        ->type_name("s3://BUCKET/PREFIX");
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
    AddList(coordinator, "--webhook", coordinator_.webhooks, "NAME=URL",
            "Let jobs with `webhook: NAME` have their end posted there");
    AddTrustedNetwork(coordinator, coordinator_.trusted_network);
    coordinator.add_flag("--temporary", coordinator_.temporary)->group("");
    coordinator.add_option("--first-id", coordinator_.first_id)->group("");

    CLI::App& worker = Service("worker", "Run jobs on this machine", worker_.host,
                               [this] { return worker::Run(worker_); });
    AddNode(worker, worker_);
    AddList(worker, "--label", worker_.labels, "NAME[=VALUE]", "For jobs' workers.labels");
    AddCount(worker, "--threads", worker_.threads, 1024, "For training")->capture_default_str();
    worker
        .add_option("--data-root", worker_.data_roots,
                    "A folder, or s3://BUCKET/PREFIX, under which jobs may read")
        ->type_name("DIR")
        ->check(CheckDataRoot)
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
