load("//tools:precompiled.bzl", "PRECOMPILED_COPTS", "UNHURRIED")

cc_binary(
    name = "libnvidia-ml.so.1",
    testonly = True,
    srcs = ["fake_nvml.cc"],
    linkshared = True,
)

cc_binary(
    name = "probe",
    testonly = True,
    srcs = [
        "probe.cc",
        "probe_onnx.cc",
        "probe_onnx.h",
    ],
    copts = PRECOMPILED_COPTS + UNHURRIED,
    deps = [
        "//data:source",
        "//data:transforms",
        "//job:job_file",
        "//job:schedule",
        "//model:plan",
        "//model:weights",
        "//model/onnx:import",
        "//ops/cpu:backend",
        "//ops/reference:backend",
    ],
)
