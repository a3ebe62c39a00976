load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "program")

cc_binary(
    name = "libnvidia-ml.so.1",
    testonly = True,
    srcs = ["fake_nvml.cc"],
    copts = ["-fno-sanitize=all"],
    linkopts = ["-fno-sanitize=all"],
    linkshared = True,
)

cc_binary(
    name = "libsynced_only.so",
    testonly = True,
    srcs = ["synced_only.cc"],
    copts = ["-fno-sanitize=all"],
    linkopts = ["-fno-sanitize=all"],
    linkshared = True,
)

program(
    name = "probe",
    testonly = True,
    srcs = [
        "probe.cc",
        "probe_onnx.cc",
        "probe_onnx.h",
    ],
    copts = UNHURRIED,
    deps = [
        "//data:image/transforms",
        "//data:source",
        "//graph:plan",
        "//job:job_file",
        "//job:schedule",
        "//model:weights",
        "//model/onnx:import",
        "//ops/cpu:backend",
        "//ops/reference:backend",
    ],
)

cc_binary(
    name = "libwrong_rounding.so",
    testonly = True,
    srcs = ["wrong_rounding.cc"],
    copts = ["-fno-sanitize=all"],
    linkopts = ["-fno-sanitize=all"],
    linkshared = True,
)
