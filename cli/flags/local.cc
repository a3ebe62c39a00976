// The commands that need no cluster.

#include "base/s3_url.h"
#include "cli/flags/command_line.h"
#include "cli/flags/options.h"
#include "cli/output/terminal.h"
#include "cli/s3/inputs.h"
#include "job/reference.h"
#include "rpc/host.h"

namespace lockstep::cli {

namespace {

// For a command whose `folder` may be in S3.
std::function<Result()> OnRun(std::string& folder, RunPart part, std::function<Result()> action) {
  return [&folder, part, action = std::move(action)]() -> Result {
    ASSIGN_OR_RETURN(folder, LocalRunFolder(folder, part));
    return action();
  };
}

class LocalCommands {
 public:
  explicit LocalCommands(CommandLine& line) : line_(line) {
    AddTrain();
    AddModelUsers();
    AddViewers();
    AddHelpers();
  }

 private:
  void AddTrain() {
    CLI::App& train = line_.Command("On this machine", "train", "Train a job on a private cluster",
                                    [this] { return Train(train_); });
    AddJob(train, train_.job);
    AddCount(train, "--workers", train_.workers, 256, "Worker processes (default: the job's)");
    AddCount(train, "--servers", train_.servers, 256, "Use this many parameter servers");
    AddCount(train, "--threads", train_.threads, 1024,
             "For each worker (default: its share of the cores)");
    AddSize(train, "--memory", train_.memory_bytes,
            "For each worker (default: its share of the machine's)");
    train
        .add_option("--out", train_.out,
                    "The run's folder, or s3://BUCKET/PREFIX (default: a new one in ./runs)")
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
    line_.AddAttached(train);
    train.add_option("--feed-file", train_.feed_file)->group("");
    train.add_flag("--json", train_.json, "Print the summary as JSON");
  }

  CLI::App& ModelUser(const std::string& name, const std::string& help,
                      std::function<Result()> action) {
    CLI::App& command = line_.Command("On this machine", name, help,
                                      OnRun(model_.job.file, RunPart::kResults, std::move(action)));
    command.add_option("DIR", model_.job.file, "A run's folder, or a job file with weights")
        ->required()
        ->type_name("");
    AddSettings(command, model_.job.settings);
    AddCount(command, "--threads", model_.threads, 1024, "Default: all cores");
    command.add_flag("--best", model_.best, "Use the run's best weights, not its last");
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
    CLI::App& exporter =
        ModelUser("export", "Write a model as ONNX, or for transformers", [this]() -> Result {
          if (model_out_.empty() == hf_out_.empty())
            return BadInput("export: needs one of --onnx and --hf");
          return hf_out_.empty()
                     ? ExportModel(model_, model_out_)
                     : ExportForTransformers(model_, hf_out_, adapter_, max_shard_bytes_);
        });
    exporter.add_option("--onnx", model_out_, "The file to write, for a model of pictures")
        ->type_name("FILE");
    exporter.add_option("--hf", hf_out_, "The folder to write, for a language model")
        ->type_name("FOLDER");
    exporter
        .add_flag("--adapter", adapter_, "Write LoRA's adapters for PEFT, and do not merge them")
        ->needs("--hf");
    AddSize(exporter, "--max-shard-size", max_shard_bytes_,
            "Of each file of weights (default: 5GB)")
        ->needs("--hf");
    CLI::App& predict =
        ModelUser("predict", "Say what the model makes of each picture, text or row",
                  [this] { return Predict(model_, predict_); });
    predict
        .add_option("FILE", predict_.paths, "Pictures, files of text, folders of them, or tables")
        ->type_name("");
    predict.add_option("--text", predict_.texts, "A text to classify; may be repeated")
        ->allow_extra_args(false)
        ->type_name("TEXT");
    predict.add_option("--out", predict_.out, "For segmentation: the folder for the masks")
        ->type_name("FOLDER");
    predict.add_flag("--csv", predict_.csv, "Print CSV")->excludes("--json");
    AddGenerate();
    line_
        .Command("On this machine", "models", "List the choices of model.arch",
                 [this] { return ListModels(line_.json()); })
        .add_flag("--json", "Print JSON");
  }

  void AddGenerate() {
    CLI::App& generate = ModelUser("generate", "Continue a prompt with a language model",
                                   [this] { return Generate(model_, generate_); });
    generate.add_option("--prompt", generate_.prompt, "The text to continue, or the user's turn")
        ->required()
        ->type_name("TEXT");
    generate.add_option("--max-tokens", generate_.max_tokens, "The most to generate")
        ->check(CLI::Range(1, 1 << 17).description(""))
        ->type_name("N")
        ->capture_default_str();
    generate
        .add_option("--temperature", generate_.temperature, "Above 0 it samples, and is not greedy")
        ->check(CLI::Range(0., 100.).description(""))
        ->type_name("T");
    generate.add_option("--seed", generate_.seed, "For sampling")->type_name("N");
    generate.add_flag_callback(
        "--chat", [this] { generate_.chat = true; },
        "Use the chat template (default: if the run did)");
    generate.add_flag_callback(
                "--raw", [this] { generate_.chat = false; }, "Do not use it")
        ->excludes("--chat");
  }

  void AddViewers() {
    CLI::App& ui =
        line_.Command("On this machine", "ui", "Serve a web page of this machine's runs",
                      [this] { return ServePage(page_.http, page_.insecure, line_.json()); });
    ui.add_option("--http", page_.http, "Port 0 picks a free one")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    ui.add_flag("--insecure", page_.insecure, "Allow addresses other than loopback, without TLS");
    ui.add_flag("--json", "Print the address as JSON, once it is served");

    CLI::App& replay = line_.Command(
        "On this machine", "replay", "Take one step of a run again, and look into it", [this] {
          // Not into the cache.
          if (S3Url::IsOne(replay_.job.file) && replay_.out.empty())
            replay_.out = absl::StrCat("step-", replay_.step, ".png");
          return OnRun(replay_.job.file, RunPart::kResultsAndCheckpoints,
                       [this] { return Replay(replay_); })();
        });
    replay.add_option("DIR", replay_.job.file, "A run's folder")->required()->type_name("");
    replay.add_option("--step", replay_.step, "Counted from 1")->required()->type_name("N");
    AddSettings(replay, replay_.job.settings);
    AddCount(replay, "--threads", replay_.threads, 1024, "Default: all cores");
    replay.add_option("--out", replay_.out, "The picture of the batch (default: DIR/step-N.png)")
        ->type_name("FILE");
    replay.add_flag("--json", replay_.json, "Print JSON");

    CLI::App& verify = line_.Command("On this machine", "verify",
                                     "Take a run's steps again, and compare them with its hashes",
                                     OnRun(verify_.job.file, RunPart::kResultsAndCheckpoints,
                                           [this] { return Verify(verify_); }));
    verify.add_option("DIR", verify_.job.file, "A run's folder")->required()->type_name("");
    verify
        .add_option("--from-step", verify_.from_step,
                    "Start at the last checkpoint up to this step")
        ->type_name("N");
    verify
        .add_option("--steps", verify_.steps, "End at the first hash so many steps after that step")
        ->check(CLI::Range(int64_t{1}, int64_t{1} << 32).description(""))
        ->type_name("N");
    AddSettings(verify, verify_.job.settings);
    AddCount(verify, "--threads", verify_.threads, 1024, "Default: all cores");
    verify.add_flag("--json", verify_.json, "Print JSON");
  }

  void AddHelpers() {
    CLI::App& dataset = line_.Command("On this machine", "dataset",
                                      "Find or download a named data set, and print its folder",
                                      [this] { return ProvideDataset(dataset_, line_.json()); });
    dataset.add_option("NAME", dataset_, "mnist, fashion_mnist, cifar10 or cifar100")
        ->required()
        ->type_name("");
    dataset.add_flag("--json", "Print JSON");
    line_.Command("On this machine", "keys", "List the keys of a job file", [] {
      Print(job::KeyReference());
      return Exit::kDone;
    });
    line_
        .Command("On this machine", "completion",
                 "Print a script that completes commands in a shell",
                 [this] {
                   Print(CompletionScript(shell_, line_.Words()));
                   return Exit::kDone;
                 })
        .add_option("SHELL", shell_, "bash, zsh or fish")
        ->required()
        ->type_name("")
        ->check(CLI::IsMember({"bash", "zsh", "fish"}).description(""));
    for (const auto& [name, write] : {std::pair{"samples", &WriteSamples},
                                      {"first-gradients", &WriteFirstGradients},
                                      {"complete", &WriteCompleted}}) {
      CLI::App& command =
          line_.Command("", name, "", [this, write] { return write(model_.job, model_out_); });
      command.add_option("JOB", model_.job.file)->required();
      command.add_option("FILE", model_out_)->required();
      command.add_flag("--json");
    }
  }

  CommandLine& line_;
  TrainOptions train_;
  ModelOptions model_;
  std::string model_out_;
  std::string hf_out_;
  bool adapter_ = false;
  int64_t max_shard_bytes_ = 5'000'000'000;
  PredictOptions predict_;
  GenerateOptions generate_;
  ReplayOptions replay_;
  VerifyOptions verify_;
  rpc::HostOptions page_ = {.http = "127.0.0.1:7119"};
  std::string dataset_;
  std::string shell_;
};

}  // namespace

void AddLocalCommands(CommandLine& line) { line.Add<LocalCommands>(); }

}  // namespace lockstep::cli
