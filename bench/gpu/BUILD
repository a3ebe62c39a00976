load("//tools:precompiled.bzl", "PRECOMPILED_COPTS", "UNHURRIED")

cc_binary(
    name = "driver",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = PRECOMPILED_COPTS + UNHURRIED,
    deps = [
        "//base:process",
        "//data:text/tokenise",
        "//job:job_file",
        "//job:shard_size",
        "//model/zoo:text/config",
        "//ops:core/collectives",
        "//ops/cuda:loader",
        "//train:loop",
        "@deps//:json",
    ],
)
