cc_binary(
    name = "operators",
    srcs = ["operators.cc"],
    deps = [
        "//base:random",
        "//ops/cpu:backend",
    ],
)

cc_binary(
    name = "peak",
    srcs = ["peak.cc"],
    copts = ["-O3"],
    deps = ["//ops/cpu:gemm"],
)

cc_binary(
    name = "pipeline",
    srcs = ["pipeline.cc"],
    deps = [
        "//job:job_file",
        "//train:execute/rank_info",
    ],
)
