load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit")

package(default_visibility = later_folders())

unit(
    name = "frames",
    deps = ["@deps//:protobuf"],
)

unit(
    name = "reporter",
    deps = [
        ":frames",
        "//base:clock",
        "//base:file",
        "//proto:cluster",
        "//train:loop",
    ],
)

unit(
    name = "run",
    deps = [
        ":task_run",
        "//rpc:host",
        "//rpc:node_link",
    ],
)

unit(
    name = "task_run",
    deps = [
        ":frames",
        "//base:log",
        "//base:process",
        "//base:signals",
        "//rpc:coordinator_client",
    ],
)

unit(
    name = "trainer",
    deps = [
        ":frames",
        ":reporter",
        "//data:download",
        "//model:weights",
        "//ops/cpu:backend",
        "//ops/cuda:loader",
        "//sync:parameter_client",
        "//train:loop",
    ],
)
