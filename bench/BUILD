load("//tools:rules.bzl", "program")

program(
    name = "operators",
    srcs = ["operators.cc"],
    deps = [
        "//base:random",
        "//ops/cpu:backend",
    ],
)

program(
    name = "peak",
    srcs = ["peak.cc"],
    copts = ["-O3"],
    deps = ["//ops/cpu:gemm"],
)

program(
    name = "pipeline",
    srcs = ["pipeline.cc"],
    deps = [
        "//job:job_file",
        "//train:execute/rank_info",
    ],
)
