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
    srcs = ["probe.cc"],
    copts = PRECOMPILED_COPTS + UNHURRIED,
    deps = [
        "//data:source",
        "//data:transforms",
        "//job:job_file",
        "//job:schedule",
        "//model:safetensors",
        "//ops/cpu:backend",
        "//ops/reference:backend",
    ],
)
