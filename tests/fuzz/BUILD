load("//tools:precompiled.bzl", "PRECOMPILED_COPTS", "UNHURRIED")

cc_library(
    name = "readers",
    testonly = True,
    srcs = [
        "coverage.cc",
        "readers.cc",
    ],
    copts = PRECOMPILED_COPTS + UNHURRIED,
    linkstatic = True,
    deps = [
        "//data:source",
        "//job:job_file",
        "//job:sweep",
        "//job:yaml_writer",
        "//model/onnx:import",
        "//train:checkpoint/checkpoint",
        "//train:execute/needs",
        "//train:setup",
    ],
    alwayslink = True,
)

# ./dev fuzz builds it.
cc_binary(
    name = "fuzzer",
    testonly = True,
    linkopts = [
        "-Wl,--wrap=__sanitizer_cov_trace_pc",
        "$(libfuzzer)",
    ],
    tags = ["manual"],
    deps = [":readers"],
)
