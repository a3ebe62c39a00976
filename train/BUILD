load("//tools:layers.bzl", "later_folders")
load("//tools:rules.bzl", "unit", "unit_test")

package(default_visibility = later_folders())

unit(
    name = "evaluator",
    deps = [
        ":lanes",
        "//proto:job",
        "//sync:exchange",
    ],
)

unit(
    name = "lanes",
    deps = [
        ":seat",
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
        ":evaluator",
        ":stepper",
        "//base:clock",
        "//base:version",
        "//model:weights",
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
        "//ops:optimizer",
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
