load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "embedded_files", "folder_library", "program", "unit")

package(default_visibility = later_folders())

program(
    name = "lockstep",
    srcs = ["main.cc"] + glob(["flags/*"]),
    copts = UNHURRIED + ["-DCLI11_COMPILE"],
    # The loader searches 140 libraries in order for each symbol. These have the most, so a process
    # starts sooner if they come first.
    linkopts = [
        "-lgrpc",
        "-lprotobuf",
        "-lstdc++",
        "-lgrpc++",
        "-lcrypto",
        "-licuuc",
        "-lonnx",
    ],
    deps = [
        ":commands/commands",
        ":examples",
        ":output/help",
        "//coordinator:run",
        "//job:reference",
        "//server:run",
        "//worker:gpus",
        "//worker:run",
        "//worker:trainer",
        "@deps//:cli11",
    ],
)

unit(
    name = "commands/arguments",
    copts = UNHURRIED,
)

unit(
    name = "run/checkpoint_folder",
    copts = UNHURRIED,
    deps = [
        ":output/terminal",
        ":run/lineage",
        "//job:retention",
        "//rpc:checkpoint_download",
        "//rpc:coordinator_client",
        "//train:checkpoint/checkpoint",
    ],
)

unit(
    name = "run/lineage",
    copts = UNHURRIED,
    deps = ["//train:checkpoint/checkpoint"],
)

unit(
    name = "commands/commands",
    srcs = glob(
        ["commands/*.cc"],
        exclude = [
            "commands/credentials.cc",
            "commands/doctor.cc",
        ],
    ),
    copts = UNHURRIED,
    deps = [
        ":connect",
        ":local/guest_rank",
        ":local/local_trials",
        ":local/supervisor",
        ":model/inference",
        ":model/inference_setup",
        ":output/describe",
        ":output/describe_profile",
        ":run/rerun",
        ":run/resume",
        ":s3/remote_run",
        "//data:image/contact_sheet",
        "//job:sweep",
        "//model/onnx:export",
        "//rpc:host",
        "//train:generate/generator",
        "//train:loop",
        "//web:site",
    ],
)

unit(
    name = "output/describe",
    copts = UNHURRIED,
    deps = [
        ":exit",
        ":output/json",
        ":output/terminal",
        "//history:query",
    ],
)

unit(
    name = "commands/doctor",
    copts = UNHURRIED,
    deps = [
        "//base:signals",
        "//ops:conformance/conformance",
        "//ops/cpu:backend",
        "//ops/cuda:loader",
        "//sync:ucc",
        "//worker:build_id",
    ],
)

embedded_files(
    name = "example_files",
    srcs = ["//:examples"],
    function = "lockstep::cli::ExampleFiles",
    header = "cli/examples.h",
)

unit(
    name = "examples",
    srcs = ["example_files.cc"],
    copts = UNHURRIED,
    deps = [
        ":exit",
        ":output/terminal",
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "exit",
    copts = UNHURRIED,
    deps = ["//base:status"],
)

unit(
    name = "output/follow",
    copts = UNHURRIED,
    deps = [
        ":output/terminal",
        "//base:signals",
        "//job:events",
        "//job:state",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "output/json",
    copts = UNHURRIED,
    deps = [
        ":commands/doctor",
        ":output/report",
        "//history:annotations",
        "//history:sweep_driver",
        "//job:events",
        "//job:message_json",
        "//job:retention",
        "//job:state",
        "//proto:coordinator",
        "//telemetry:diagnosis",
        "@deps//:json",
    ],
)

unit(
    name = "local/local_cluster",
    copts = UNHURRIED,
    deps = [
        ":commands/credentials",
        ":local/launcher",
        "//coordinator:webhooks",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "output/report",
    copts = UNHURRIED,
    deps = [
        "//ops:core/tensor",
        "//proto:job",
        "//proto:sweep",
    ],
)

unit(
    name = "run/resume",
    copts = UNHURRIED,
    deps = [
        ":run/checkpoint_folder",
        ":run/start_weights",
        ":run/submission",
        "//job:job_file",
        "//train:setup",
    ],
)

unit(
    name = "run/run_folder",
    copts = UNHURRIED,
    deps = [
        ":output/json",
        ":run/checkpoint_folder",
        ":run/language_files",
        "//job:job_file",
        "//job:yaml_writer",
    ],
)

unit(
    name = "run/start_weights",
    copts = UNHURRIED,
    deps = [
        ":output/terminal",
        "//coordinator:artifact_store",
        "//model:tasks/tasks",
        "//model/onnx:import",
        "//train:checkpoint/checkpoint",
    ],
)

unit(
    name = "run/submission",
    copts = UNHURRIED,
    deps = [
        ":run/checkpoint_folder",
        ":run/language_files",
        ":run/parse_data",
        ":run/pretrained",
        ":run/recorded_settings",
        ":run/start_weights",
        "//base:signals",
        "//data:fetch/download",
        "//data:formats/records",
        "//data:formats/upload_archive",
        "//job:job_file",
        "//job:shard_size",
        "//rpc:chunks",
        "//rpc:coordinator_client",
        "//train:checkpoint/checkpoint",
        "//train:checkpoint/job_weights",
        "//train:execute/needs",
        "//train:setup",
    ],
)

unit(
    name = "local/supervisor",
    copts = UNHURRIED,
    deps = [
        ":local/local_cluster",
        ":local/recorder",
        ":output/follow",
    ],
)

unit(
    name = "output/terminal",
    copts = UNHURRIED,
    deps = [
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "model/model_files",
    copts = UNHURRIED,
    deps = [
        ":commands/arguments",
        ":run/run_folder",
        ":run/submission",
        "@deps//:json",
    ],
)

unit(
    name = "model/trained_model",
    copts = UNHURRIED,
    deps = [
        ":model/model_files",
        "//train:setup",
    ],
)

unit(
    name = "model/inference_setup",
    copts = UNHURRIED,
    deps = [
        ":model/trained_model",
        ":output/file_progress",
    ],
)

unit(
    name = "model/inference",
    copts = UNHURRIED,
    deps = [
        ":model/trained_model",
        "//train:checkpoint/job_weights",
        "//train:metrics/evaluator",
        "//worker:device",
    ],
)

unit(
    name = "connect",
    copts = UNHURRIED,
    deps = [
        ":commands/arguments",
        ":output/terminal",
        "//base:signals",
        "//history:cluster_runs",
        "//history:local_runs",
        "//job:job_file",
        "//job:yaml_writer",
        "//rpc:local_token",
    ],
)

unit(
    name = "local/recorder",
    copts = UNHURRIED,
    deps = [
        ":run/run_folder",
        "//history:cluster_runs",
        "//history:local_runs",
        "//telemetry:tensorboard",
    ],
)

unit(
    name = "output/describe_profile",
    copts = UNHURRIED,
    deps = [
        ":output/report",
        ":output/terminal",
        "//telemetry:diagnosis",
    ],
)

unit(
    name = "local/local_trials",
    copts = UNHURRIED,
    deps = [
        "//base:process",
        "//history:local_runs",
    ],
)

unit(
    name = "commands/credentials",
    copts = UNHURRIED,
    deps = [
        ":exit",
        ":output/json",
        ":output/terminal",
        "//rpc:certificates",
    ],
)

unit(
    name = "output/help",
    copts = UNHURRIED,
)

unit(
    name = "local/launcher",
    copts = UNHURRIED,
    deps = [
        "//base:process",
        "//rpc:address",
    ],
)

unit(
    name = "local/guest_rank",
    copts = UNHURRIED,
    deps = [
        ":local/local_cluster",
        ":local/same_job",
    ],
)

unit(
    name = "local/same_job",
    copts = UNHURRIED,
    deps = [
        ":run/recorded_settings",
        "//job:changes",
    ],
)

unit(
    name = "run/pretrained",
    copts = UNHURRIED,
    deps = [
        ":output/file_progress",
        ":output/terminal",
        ":s3/inputs",
        "//base:signals",
        "//data:fetch/hub",
        "//job:job_file",
        "//model:weights",
        "//train:setup",
    ],
)

unit(
    name = "run/recorded_settings",
    copts = UNHURRIED,
    deps = [
        ":run/checkpoint_folder",
        "//job:changes",
        "//job:job_file",
        "//job:shard_size",
        "//train:setup",
    ],
)

unit(
    name = "run/rerun",
    copts = UNHURRIED,
    deps = [
        ":run/run_folder",
        ":run/submission",
        "//train:loop",
        "//worker:device",
    ],
)

unit(
    name = "run/language_files",
    copts = UNHURRIED,
    deps = [
        ":run/pretrained",
        "//base:text",
        "//data:text/text_splits",
        "//data:text/tokenise",
        "//job:shard_size",
        "//model:tasks/text",
        "//model/zoo:text/config",
        "//proto:checkpoint",
    ],
)

unit(
    name = "run/parse_data",
    copts = UNHURRIED,
    deps = [
        ":output/terminal",
        ":run/stored_inputs",
        ":s3/inputs",
        "//data:image/parse_images",
        "//data:source",
        "//job:job_file",
    ],
)

unit(
    name = "run/stored_inputs",
    copts = UNHURRIED,
    deps = [
        ":run/run_folder",
        "//train:checkpoint/checkpoint",
    ],
)

unit(
    name = "output/file_progress",
    copts = UNHURRIED,
    deps = [
        ":output/terminal",
        "//base:signals",
        "//data:progress",
    ],
)

unit(
    name = "s3/inputs",
    copts = UNHURRIED,
    deps = [
        ":output/file_progress",
        "//data:parse/cache",
        "//data:s3_source",
        "//proto:job_spec",
        "//rpc:s3/client",
    ],
)

unit(
    name = "s3/lease",
    copts = UNHURRIED,
    deps = [
        ":output/terminal",
        "//base:signals",
        "//rpc:s3/client",
        "@deps//:json",
    ],
)

unit(
    name = "s3/folder_sync",
    copts = UNHURRIED,
    deps = [
        ":s3/inputs",
        "//rpc:s3/client",
        "@deps//:json",
    ],
)

unit(
    name = "s3/remote_run",
    copts = UNHURRIED,
    deps = [
        ":s3/folder_sync",
        ":s3/lease",
    ],
)

folder_library()
