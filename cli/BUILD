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
)

unit(
    name = "checkpoint_folder",
    deps = ["//job:retention", "//rpc:coordinator_client", "//train:checkpoint", ":terminal", ],
)

unit(
    name = "commands",
    srcs = [
        "browse.cc",
        "client.cc",
        "manage.cc",
        "profile.cc",
        "replay.cc",
        "sweep.cc",
        "train.cc",
        "use_model.cc",
    ],
    copts = UNHURRIED,
    deps = ["//data:contact_sheet", "//job:sweep", "//rpc:host", "//train:loop", "//web:site", ":describe", ":describe_profile", ":guest_rank", ":resume", ":supervisor", ":trained_model", ":trial_starter", ],
)

unit(
    name = "describe",
    copts = UNHURRIED,
    deps = ["//history:query", ":exit", ":json", ":terminal", ],
)

unit(
    name = "doctor",
    deps = ["//base:signals", "//ops/cpu:backend", "//ops/cuda:loader", "//ops:conformance", "//sync:ucc", "//worker:build_id", ],
)

unit(
    name = "exit",
    copts = UNHURRIED,
    deps = ["//base:status", ],
)

unit(
    name = "follow",
    copts = UNHURRIED,
    deps = ["//base:signals", "//job:events", "//job:state", "//rpc:coordinator_client", ":terminal", ],
)

unit(
    name = "json",
    copts = UNHURRIED,
    deps = ["//job:events", "//job:retention", "//job:state", "//proto:coordinator", "//telemetry:diagnosis", ":doctor", ":report", "@deps//:json", ],
)

unit(
    name = "local_cluster",
    copts = UNHURRIED,
    deps = ["//rpc:coordinator_client", ":credentials", ":launcher", ],
)

unit(
    name = "report",
    deps = ["//ops:tensor", "//proto:job", ],
)

unit(
    name = "resume",
    deps = ["//job:job_file", "//train:setup", ":checkpoint_folder", ],
)

unit(
    name = "run_folder",
    copts = UNHURRIED,
    deps = ["//job:job_file", "//job:yaml_writer", ":checkpoint_folder", ":json", ],
)

unit(
    name = "submission",
    copts = UNHURRIED,
    deps = ["//base:signals", "//data:download", "//data:hub", "//data:parcel", "//job:job_file", "//rpc:coordinator_client", "//train:checkpoint", "//train:needs", "//train:setup", ":terminal", ],
)

unit(
    name = "supervisor",
    deps = [":follow", ":local_cluster", ":recorder", ],
)

unit(
    name = "terminal",
    copts = UNHURRIED,
    deps = ["//base:file", "//base:text", ],
)

unit(
    name = "trained_model",
    copts = UNHURRIED,
    deps = ["//train:evaluator", "//worker:device", ":arguments", ":run_folder", ":submission", ],
)

unit(
    name = "connect",
    copts = UNHURRIED,
    deps = ["//base:signals", "//history:cluster_runs", "//history:local_runs", "//job:job_file", "//job:yaml_writer", ":arguments", ":terminal", ],
)

unit(
    name = "recorder",
    copts = UNHURRIED,
    deps = ["//history:cluster_runs", "//history:local_runs", "//telemetry:tensorboard", ":run_folder", ],
)

unit(
    name = "describe_profile",
    copts = UNHURRIED,
    deps = ["//telemetry:diagnosis", ":report", ":terminal", ],
)

unit(
    name = "trial_starter",
    copts = UNHURRIED,
    deps = ["//base:process", ":connect", ":submission", ],
)

unit(
    name = "credentials",
    copts = UNHURRIED,
    deps = ["//rpc:certificates", ":exit", ":json", ":terminal", ],
)

unit(
    name = "help",
    copts = UNHURRIED,
)

unit(
    name = "launcher",
    copts = UNHURRIED,
    deps = ["//base:process", "//rpc:address", ],
)

unit(
    name = "guest_rank",
    copts = UNHURRIED,
    deps = [":local_cluster", ],
)
