load("//tools:precompiled.bzl", "PRECOMPILED", "PRECOMPILED_COPTS", "UNHURRIED")
load("//tools:rules.bzl", "separate_library")

separate_library(
    name = "readers",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = PRECOMPILED_COPTS + UNHURRIED,
    deps = PRECOMPILED + [
        "//base:file_parts",
        "//data:formats/upload_archive",
        "//data:source",
        "//job:job_file",
        "//job:sweep",
        "//job:yaml_writer",
        "//model/onnx:import",
        "//model/zoo:text/config",
        "//ops/cpu:backend",
        "//rpc:s3/xml",
        "//train:execute/needs",
        "//train:loop",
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
    deps = [
        ":readers",
        "//train:library",
    ],
)
