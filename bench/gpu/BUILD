load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "program")

program(
    name = "driver",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = UNHURRIED,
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
