// The commands that need no cluster.

#include "base/s3_url.h"
#include "cli/examples.h"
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
    CLI::App& train =
        line_.Command("On this machine", "train",
                      "Train a job on this machine, with its own coordinator and workers", [this] {
                        train_.attached = line_.attached();
                        return Train(train_);
                      });
    AddJob(train, train_.job);
    AddCount(train, "--workers", train_.workers, 256,
             "The number of worker processes (default: the job's workers.max)");
    AddCount(train, "--servers", train_.servers, 256,
             "Use this many parameter servers instead of allreduce");
    AddCount(train, "--threads", train_.threads, 1024,
             "Threads for each worker (default: an equal share of the cores)");
    AddSize(train, "--memory", train_.memory_bytes,
            "Memory for each worker, such as 16GiB (default: an equal share of the machine's)");
    train
        .add_option(
            "--out", train_.out,
            "The folder for the results, or s3://BUCKET/PREFIX (default: a new one in ./runs)")
        ->type_name("DIR");
    train
        .add_option("--http", train_.http,
                    "The address for the run's metrics and Prometheus service discovery")
        ->type_name("HOST:PORT");
    train
        .add_option("--rank", train_.ranks.rank,
                    "This process's rank, if several processes run the job (or set RANK)")
        ->type_name("N");
    AddCount(train, "--world-size", train_.ranks.world_size, 4096,
             "The number of processes that run the job (or set WORLD_SIZE)");
    train
        .add_option("--dist-url", train_.ranks.dist_url,
                    "The address that rank 0 listens on (or set MASTER_ADDR and MASTER_PORT)")
        ->type_name("HOST:PORT");
    train.add_flag("--dry-run", train_.dry_run,
                   "Check the job, and run one step and one evaluation batch");
    AddTrustedNetwork(train, train_.trusted_network);
    line_.AddAttached(train);
    train.add_option("--feed-file", train_.feed_file)->group("");
    train.add_option("--snapshot", train_.job.snapshot)->group("");
    train.add_flag("--json", train_.json, "Print the summary as JSON");
  }

  CLI::App& ModelUser(const std::string& name, const std::string& help,
                      std::function<Result()> action) {
    CLI::App& command = line_.Command("On this machine", name, help,
                                      OnRun(model_.job.file, RunPart::kResults, std::move(action)));
    command.add_option("DIR", model_.job.file, "A run's folder, or a job file that names weights")
        ->required()
        ->type_name("");
    AddSettings(command, model_.job.settings);
    AddCount(command, "--threads", model_.threads, 1024,
             "The number of threads (default: one for each core)");
    command.add_flag("--best", model_.best, "Use the run's best weights instead of its final ones");
    command.add_flag("--json", model_.json, "Print JSON");
    return command;
  }

  void AddModelUsers() {
    ModelUser("evaluate",
              "Evaluate a model on its validation set, or on other data with --set data.path=DIR",
              [this] { return Evaluate(model_, model_out_); })
        .add_option("--logits", model_out_,
                    "Also write each sample's logits and label, as safetensors")
        ->type_name("FILE");
    ModelUser("inspect", "List a model's tensors, and show which are trainable",
              [this] { return Inspect(model_); });
    CLI::App& exporter = ModelUser(
        "export", "Export a model to ONNX or to the Hugging Face format", [this]() -> Result {
          if (model_out_.empty() == hf_out_.empty())
            return BadInput("export: needs one of --onnx and --hf");
          return hf_out_.empty()
                     ? ExportModel(model_, model_out_)
                     : ExportForTransformers(model_, hf_out_, adapter_, max_shard_bytes_);
        });
    exporter
        .add_option("--onnx", model_out_, "The ONNX file to write, for a model of images or tables")
        ->type_name("FILE");
    exporter.add_option("--hf", hf_out_, "The Hugging Face folder to write, for a language model")
        ->type_name("FOLDER");
    exporter
        .add_flag("--adapter", adapter_,
                  "Export the LoRA adapters for PEFT instead of merging them into the weights")
        ->needs("--hf");
    AddSize(exporter, "--max-shard-size", max_shard_bytes_,
            "The maximum size of each weights file (default: 5GB)")
        ->needs("--hf");
    CLI::App& predict =
        ModelUser("predict", "Print a model's prediction for each image, text or table row",
                  [this] { return Predict(model_, predict_); });
    predict.add_option("FILE", predict_.paths, "Images, text files, folders of either, or tables")
        ->type_name("");
    predict.add_option("--text", predict_.texts, "A text to classify; may be repeated")
        ->allow_extra_args(false)
        ->type_name("TEXT");
    predict
        .add_option("--out", predict_.out,
                    "The folder to write the predicted masks to, for segmentation")
        ->type_name("FOLDER");
    predict.add_flag("--csv", predict_.csv, "Print CSV")->excludes("--json");
    AddGenerate();
    line_
        .Command("On this machine", "models", "List the built-in architectures for model.arch",
                 [this] { return ListModels(line_.json()); })
        .add_flag("--json", "Print JSON");
  }

  void AddGenerate() {
    CLI::App& generate = ModelUser("generate", "Continue a prompt with a language model",
                                   [this] { return Generate(model_, generate_); });
    generate
        .add_option("--prompt", generate_.prompt,
                    "The text to continue, or the user's message in a chat")
        ->required()
        ->type_name("TEXT");
    generate
        .add_option("--max-tokens", generate_.max_tokens,
                    "The maximum number of tokens to generate")
        ->check(CLI::Range(1, 1 << 17).description(""))
        ->type_name("N")
        ->capture_default_str();
    generate
        .add_option("--temperature", generate_.temperature,
                    "The sampling temperature (default: 0, which is greedy decoding)")
        ->check(CLI::Range(0., 100.).description(""))
        ->type_name("T");
    generate.add_option("--seed", generate_.seed, "The random seed for sampling")->type_name("N");
    generate.add_flag_callback(
        "--chat", [this] { generate_.chat = true; },
        "Apply the chat template to the prompt (default: if the run was trained on chats)");
    generate
        .add_flag_callback(
            "--raw", [this] { generate_.chat = false; }, "Do not apply the chat template")
        ->excludes("--chat");
  }

  void AddViewers() {
    CLI::App& ui =
        line_.Command("On this machine", "ui", "Serve a web UI for this machine's runs",
                      [this] { return ServePage(page_.http, page_.insecure, line_.json()); });
    ui.add_option("--http", page_.http, "The address to listen on; port 0 picks a free port")
        ->type_name("HOST:PORT")
        ->capture_default_str();
    ui.add_flag("--insecure", page_.insecure,
                "Allow listening on addresses other than loopback without TLS");
    ui.add_flag("--json", "Print the address as JSON once the server is ready");

    CLI::App& replay = line_.Command(
        "On this machine", "replay",
        "Re-run one training step, and show statistics of its activations and updates", [this] {
          // Not into the cache.
          if (S3Url::IsOne(replay_.job.file) && replay_.out.empty())
            replay_.out = absl::StrCat("step-", replay_.step, ".png");
          return OnRun(replay_.job.file, RunPart::kResultsAndCheckpoints,
                       [this] { return Replay(replay_); })();
        });
    replay.add_option("DIR", replay_.job.file, "A run's folder")->required()->type_name("");
    replay.add_option("--step", replay_.step, "The step to replay, counting from 1")
        ->required()
        ->type_name("N");
    AddSettings(replay, replay_.job.settings);
    AddCount(replay, "--threads", replay_.threads, 1024,
             "The number of threads (default: one for each core)");
    replay
        .add_option("--out", replay_.out,
                    "The file for an image of the step's batch (default: DIR/step-N.png)")
        ->type_name("FILE");
    replay.add_flag("--json", replay_.json, "Print JSON");

    CLI::App& verify =
        line_.Command("On this machine", "verify",
                      "Re-run a run's steps, and check that they reproduce its recorded hashes",
                      OnRun(verify_.job.file, RunPart::kResultsAndCheckpoints,
                            [this] { return Verify(verify_); }));
    verify.add_option("DIR", verify_.job.file, "A run's folder")->required()->type_name("");
    verify
        .add_option("--from-step", verify_.from_step,
                    "Start from the last checkpoint at or before this step")
        ->type_name("N");
    verify
        .add_option("--steps", verify_.steps,
                    "Verify this many steps from --from-step, rounded up to the next recorded hash")
        ->check(CLI::Range(int64_t{1}, int64_t{1} << 32).description(""))
        ->type_name("N");
    AddSettings(verify, verify_.job.settings);
    AddCount(verify, "--threads", verify_.threads, 1024,
             "The number of threads (default: one for each core)");
    verify.add_flag("--json", verify_.json, "Print JSON");
  }

  void AddHelpers() {
    CLI::App& dataset =
        line_.Command("On this machine", "dataset",
                      "Print the folder of a built-in data set, downloading it if necessary",
                      [this] { return ProvideDataset(dataset_, line_.json()); });
    dataset.add_option("NAME", dataset_, "mnist, fashion_mnist, cifar10 or cifar100")
        ->required()
        ->type_name("");
    dataset.add_flag("--json", "Print JSON");
    line_
        .Command("On this machine", "examples", "Write the example job files into a folder",
                 [this] { return WriteExamples(examples_); })
        .add_option("FOLDER", examples_, "Files that it already has are kept (default: examples)")
        ->type_name("");
    line_.Command("On this machine", "keys", "Print the reference of all job file keys", [] {
      Print(job::KeyReference());
      return Exit::kDone;
    });
    line_
        .Command("On this machine", "completion", "Print a shell completion script",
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
  std::string examples_ = "examples";
  std::string shell_;
};

}  // namespace

void AddLocalCommands(CommandLine& line) { line.Add<LocalCommands>(); }

}  // namespace lockstep::cli
