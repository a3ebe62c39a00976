load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit", "unit_test")

package(default_visibility = later_folders())

unit(
    name = "bookkeeper",
    deps = [
        ":figures",
        ":lanes",
        ":observer",
        ":seat",
        "//base:file",
        "//job:schedule",
        "//sync:exchange",
    ],
)

unit(
    name = "checkpoint",
    deps = [
        "//base:sha256",
        "//data:source",
        "//job:changes",
        "//job:complete",
        "//model:weights",
        "//proto:checkpoint",
    ],
)

unit(
    name = "evaluator",
    deps = [
        ":lanes",
        ":seat",
        "//sync:exchange",
    ],
)

unit(
    name = "lanes",
    test_deps = [
        ":testing",
        "//ops/reference:backend",
    ],
    deps = [
        ":needs",
        ":setup",
        "//base:process",
        "//data:loader",
        "//model:plan",
    ],
)

unit(
    name = "loop",
    test_deps = [
        ":testing",
        "//ops/cpu:backend",
        "//ops/reference:backend",
    ],
    deps = [
        ":bookkeeper",
        ":chore",
        ":confusion",
        ":evaluator",
        ":inspector",
        ":pacer",
        ":profiler",
        ":skips",
        ":step_meter",
        ":stepper",
    ],
)

unit(
    name = "observer",
    deps = [
        ":checkpoint",
        "//proto:cluster",
    ],
)

unit(
    name = "pacer",
    deps = [
        ":seat",
        "//sync:exchange",
    ],
)

unit(
    name = "seat",
    deps = [
        ":setup",
        "//data:loader",
    ],
)

unit(
    name = "setup",
    deps = [
        "//data:packer",
        "//job:complete",
        "//job:timetable",
        "//model",
        "//proto:checkpoint",
    ],
)

unit(
    name = "skips",
    deps = [
        ":gather",
        ":observer",
    ],
)

unit(
    name = "stepper",
    deps = [
        ":lanes",
        ":seat",
        "//job:schedule",
        "//ops:norm",
        "//sync:exchange",
    ],
)

unit(
    name = "testing",
    testonly = True,
    deps = [
        ":loop",
        "//job:testing",
        "//ops:host_backend",
    ],
)

unit_test(
    name = "cuda_test",
    deps = [
        ":testing",
        "//ops/cuda:testing",
        "//ops/reference:backend",
    ],
)

unit_test(
    name = "allreduce_test",
    deps = [
        ":testing",
        "//ops/cpu:backend",
        "//ops/cuda:testing",
        "//sync:allreduce",
        "//sync:tls_group",
        "//sync:ucc",
    ],
)

unit(
    name = "confusion",
    deps = [":gather"],
)

unit(
    name = "gather",
    deps = [
        ":seat",
        "//sync:exchange",
    ],
)

unit(
    name = "inspector",
    deps = [
        ":lanes",
        ":seat",
    ],
)

unit(
    name = "post_mortem",
    deps = [":loop"],
)

unit(
    name = "profiler",
    deps = [
        ":gather",
        "//telemetry:analysis",
        "//telemetry:chrome_trace",
    ],
)

unit(
    name = "step_meter",
    deps = [
        "//proto:cluster",
        "//sync:exchange",
    ],
)

unit(
    name = "figures",
    deps = [
        "//ops:kernel_math",
        "//proto:job",
    ],
)

unit_test(
    name = "precision_test",
    deps = [
        ":testing",
        "//ops/cpu:backend",
    ],
)

unit(
    name = "needs",
    deps = [
        "//data:loader",
        "//model",
        "//model:plan",
        "//ops/reference:backend",
    ],
)

unit(
    name = "chore",
    deps = [
        "//base:clock",
        "//base:status",
    ],
)

unit(
    name = "describe_data",
    deps = [
        ":setup",
        "//job:yaml_writer",
    ],
)
