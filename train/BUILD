load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit", "unit_test")

package(default_visibility = later_folders())

unit(
    name = "bookkeeper",
    deps = [
        ":lanes",
        ":observer",
        ":seat",
        "//base:clock",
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
        "//proto:job",
        "//sync:exchange",
    ],
)

unit(
    name = "lanes",
    deps = [
        ":setup",
        "//data:loader",
        "//job:recipe",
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
        ":evaluator",
        ":pacer",
        ":stepper",
    ],
)

unit(
    name = "observer",
    deps = [":checkpoint"],
)

unit(
    name = "pacer",
    deps = [
        ":seat",
        "//base:clock",
        "//job:recipe",
        "//sync:exchange",
    ],
)

unit(
    name = "seat",
    deps = [
        ":setup",
        "//data:loader",
        "//ops:sum_tree",
    ],
)

unit(
    name = "setup",
    deps = [
        "//data:source",
        "//data:transforms",
        "//job:timetable",
        "//model",
    ],
)

unit(
    name = "stepper",
    deps = [
        ":lanes",
        ":seat",
        "//base:clock",
        "//sync:exchange",
    ],
)

unit(
    name = "testing",
    testonly = True,
    deps = [
        ":loop",
        "//job:testing",
    ],
)

unit_test(
    name = "cuda_test",
    data = ["//ops/cuda:library"],
    deps = [
        ":testing",
        "//ops/cuda:loader",
        "//ops/reference:backend",
    ],
)

unit_test(
    name = "allreduce_test",
    deps = [
        ":testing",
        "//ops/cpu:backend",
        "//sync:allreduce",
        "//sync:ucc",
    ],
)
