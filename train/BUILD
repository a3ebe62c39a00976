load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit", "unit_test")

package(default_visibility = later_folders())

unit(
    name = "bookkeeper",
    deps = ["//job:schedule", "//sync:exchange", ":figures", ":lanes", ":observer", ":seat", ],
)

unit(
    name = "checkpoint",
    deps = ["//base:sha256", "//data:source", "//job:changes", "//job:complete", "//model:weights", "//proto:checkpoint", ],
)

unit(
    name = "evaluator",
    deps = ["//sync:exchange", ":lanes", ":seat", ],
)

unit(
    name = "lanes",
    deps = ["//data:loader", "//model:plan", ":setup", ],
)

unit(
    name = "loop",
    test_deps = ["//ops/cpu:backend", "//ops/reference:backend", ":testing", ],
    deps = [":bookkeeper", ":confusion", ":evaluator", ":inspector", ":pacer", ":profiler", ":skips", ":step_meter", ":stepper", ],
)

unit(
    name = "observer",
    deps = ["//proto:cluster", ":checkpoint", ],
)

unit(
    name = "pacer",
    deps = ["//sync:exchange", ":seat", ],
)

unit(
    name = "seat",
    deps = ["//data:loader", ":setup", ],
)

unit(
    name = "setup",
    deps = ["//data:packer", "//job:complete", "//job:timetable", "//model:model", "//proto:checkpoint", ],
)

unit(
    name = "skips",
    deps = [":gather", ":observer", ],
)

unit(
    name = "stepper",
    deps = ["//job:schedule", "//ops:norm", "//sync:exchange", ":lanes", ":seat", ],
)

unit(
    name = "testing",
    testonly = True,
    deps = ["//job:testing", ":loop", ],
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
        "//sync:ucc",
    ],
)

unit(
    name = "confusion",
    deps = [":gather", ],
)

unit(
    name = "gather",
    deps = ["//sync:exchange", ":seat", ],
)

unit(
    name = "inspector",
    deps = [":lanes", ":seat", ],
)

unit(
    name = "post_mortem",
    deps = [":loop", ],
)

unit(
    name = "profiler",
    deps = ["//telemetry:analysis", "//telemetry:chrome_trace", ":gather", ],
)

unit(
    name = "step_meter",
    deps = ["//proto:cluster", "//sync:exchange", ],
)

unit(
    name = "figures",
    deps = ["//ops:kernel_math", "//proto:job", ],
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
    deps = ["//model:model", "//model:plan", "//ops/reference:backend", ],
)
