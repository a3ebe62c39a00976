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
        ":json",
        ":terminal",
        "//base:log",
        "//base:version",
        "//coordinator:run",
        "//job:reference",
        "//rpc:chunks",
        "//server:run",
        "//worker:run",
        "//worker:trainer",
        "@deps//:cli11",
    ],
)

unit(
    name = "commands",
    srcs = [
        "client.cc",
        "train.cc",
    ],
    copts = UNHURRIED,
    deps = [
        ":describe",
        ":exit",
        ":follow",
        ":local_cluster",
        ":run_folder",
        ":submission",
    ],
)

unit(
    name = "describe",
    copts = UNHURRIED,
    deps = [
        ":exit",
        ":json",
        ":terminal",
        "//job:state",
        "//proto:coordinator",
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
        ":terminal",
        "//base:signals",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "json",
    copts = UNHURRIED,
    deps = [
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
        "//base:process",
        "//base:signals",
        "//rpc:channel",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "run_folder",
    copts = UNHURRIED,
    deps = [
        ":json",
        ":terminal",
        "//job:job_file",
        "//job:yaml_writer",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "submission",
    copts = UNHURRIED,
    deps = [
        ":terminal",
        "//base:signals",
        "//data:download",
        "//job:job_file",
        "//model:weights",
        "//rpc:coordinator_client",
        "//train:setup",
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
