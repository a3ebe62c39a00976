load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "PRECOMPILED_COPTS", "UNHURRIED")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

cc_binary(
    name = "lockstep",
    srcs = ["main.cc"],
    copts = PRECOMPILED_COPTS + UNHURRIED,
    deps = [
        ":commands",
        ":help",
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
    name = "arguments",
    copts = UNHURRIED,
)

unit(
    name = "checkpoint_folder",
    copts = UNHURRIED,
    deps = [
        ":terminal",
        "//job:retention",
        "//rpc:coordinator_client",
        "//train:checkpoint",
    ],
)

unit(
    name = "commands",
    srcs = [
        "backup.cc",
        "browse.cc",
        "client.cc",
        "fit_checks.cc",
        "inspect.cc",
        "manage.cc",
        "profile.cc",
        "replay.cc",
        "sweep.cc",
        "train.cc",
        "use_model.cc",
    ],
    copts = UNHURRIED,
    deps = [
        ":describe",
        ":describe_profile",
        ":guest_rank",
        ":resume",
        ":supervisor",
        ":trained_model",
        ":trial_starter",
        "//data:contact_sheet",
        "//job:sweep",
        "//model/onnx:export",
        "//rpc:host",
        "//train:loop",
        "//web:site",
    ],
)

unit(
    name = "describe",
    copts = UNHURRIED,
    deps = [
        ":exit",
        ":json",
        ":terminal",
        "//history:query",
    ],
)

unit(
    name = "doctor",
    copts = UNHURRIED,
    deps = [
        "//base:signals",
        "//ops:conformance",
        "//ops/cpu:backend",
        "//ops/cuda:loader",
        "//sync:ucc",
        "//worker:build_id",
    ],
)

unit(
    name = "exit",
    copts = UNHURRIED,
    deps = ["//base:status"],
)

unit(
    name = "follow",
    copts = UNHURRIED,
    deps = [
        ":terminal",
        "//base:signals",
        "//job:events",
        "//job:state",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "json",
    copts = UNHURRIED,
    deps = [
        ":doctor",
        ":report",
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
    name = "local_cluster",
    copts = UNHURRIED,
    deps = [
        ":credentials",
        ":launcher",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "report",
    copts = UNHURRIED,
    deps = [
        "//ops:tensor",
        "//proto:job",
    ],
)

unit(
    name = "resume",
    copts = UNHURRIED,
    deps = [
        ":checkpoint_folder",
        ":start_weights",
        ":submission",
        "//job:job_file",
        "//train:setup",
    ],
)

unit(
    name = "run_folder",
    copts = UNHURRIED,
    deps = [
        ":checkpoint_folder",
        ":json",
        "//job:job_file",
        "//job:yaml_writer",
    ],
)

unit(
    name = "start_weights",
    copts = UNHURRIED,
    deps = [
        ":terminal",
        "//model/onnx:import",
        "//train:checkpoint",
    ],
)

unit(
    name = "submission",
    copts = UNHURRIED,
    deps = [
        ":checkpoint_folder",
        ":pretrained",
        ":start_weights",
        "//base:signals",
        "//data:download",
        "//data:parcel",
        "//job:job_file",
        "//rpc:chunks",
        "//rpc:coordinator_client",
        "//train:checkpoint",
        "//train:needs",
        "//train:setup",
    ],
)

unit(
    name = "supervisor",
    copts = UNHURRIED,
    deps = [
        ":follow",
        ":local_cluster",
        ":recorder",
    ],
)

unit(
    name = "terminal",
    copts = UNHURRIED,
    deps = [
        "//base:file",
        "//base:text",
    ],
)

unit(
    name = "trained_model",
    copts = UNHURRIED,
    deps = [
        ":arguments",
        ":run_folder",
        ":submission",
        "//train:evaluator",
        "//worker:device",
    ],
)

unit(
    name = "connect",
    copts = UNHURRIED,
    deps = [
        ":arguments",
        ":terminal",
        "//base:signals",
        "//history:cluster_runs",
        "//history:local_runs",
        "//job:job_file",
        "//job:yaml_writer",
        "//rpc:local_token",
    ],
)

unit(
    name = "recorder",
    copts = UNHURRIED,
    deps = [
        ":run_folder",
        "//history:cluster_runs",
        "//history:local_runs",
        "//telemetry:tensorboard",
    ],
)

unit(
    name = "describe_profile",
    copts = UNHURRIED,
    deps = [
        ":report",
        ":terminal",
        "//telemetry:diagnosis",
    ],
)

unit(
    name = "trial_starter",
    copts = UNHURRIED,
    deps = [
        ":connect",
        ":submission",
        "//base:process",
    ],
)

unit(
    name = "credentials",
    copts = UNHURRIED,
    deps = [
        ":exit",
        ":json",
        ":terminal",
        "//rpc:certificates",
    ],
)

unit(
    name = "help",
    copts = UNHURRIED,
)

unit(
    name = "launcher",
    copts = UNHURRIED,
    deps = [
        "//base:process",
        "//rpc:address",
    ],
)

unit(
    name = "guest_rank",
    copts = UNHURRIED,
    deps = [
        ":local_cluster",
        "//job:changes",
    ],
)

unit(
    name = "pretrained",
    copts = UNHURRIED,
    deps = [
        ":terminal",
        "//base:signals",
        "//data:hub",
        "//job:job_file",
        "//model:weights",
        "//train:setup",
    ],
)
