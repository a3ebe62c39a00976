load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

# Nothing here is on the path of a step, and optimising it would only lengthen a first build.
UNHURRIED = [
    "-O0",
    "-U_FORTIFY_SOURCE",
]

cc_binary(
    name = "lockstep",
    srcs = ["main.cc"],
    copts = UNHURRIED,
    deps = [
        ":commands",
        "//coordinator:run",
        "//job:reference",
        "//server:run",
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
        "client.cc",
        "train.cc",
        "use_model.cc",
    ],
    copts = UNHURRIED,
    deps = [
        ":resume",
        ":supervisor",
        ":trained_model",
        "//train:skips",
    ],
)

unit(
    name = "describe",
    copts = UNHURRIED,
    deps = [
        ":exit",
        ":json",
        ":terminal",
    ],
)

unit(
    name = "doctor",
    deps = [
        "//base:signals",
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
        ":describe",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "json",
    copts = UNHURRIED,
    deps = [
        ":doctor",
        ":report",
        "//job:retention",
        "//job:state",
        "//proto:coordinator",
        "@deps//:json",
    ],
)

unit(
    name = "local_cluster",
    copts = UNHURRIED,
    deps = [
        ":json",
        ":terminal",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "report",
)

unit(
    name = "resume",
    deps = [
        ":checkpoint_folder",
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
    name = "submission",
    copts = UNHURRIED,
    deps = [
        ":terminal",
        "//base:signals",
        "//data:download",
        "//data:hub",
        "//job:job_file",
        "//rpc:coordinator_client",
        "//train:checkpoint",
        "//train:setup",
    ],
)

unit(
    name = "supervisor",
    deps = [
        ":follow",
        ":local_cluster",
        ":run_folder",
    ],
)

unit(
    name = "terminal",
    copts = UNHURRIED,
    deps = [
        "//base:clock",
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
