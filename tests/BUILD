cc_binary(
    name = "probe",
    testonly = True,
    srcs = ["probe.cc"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        "//job:job_file",
        "//job:recipe",
        "//model:safetensors",
        "//ops/cpu:backend",
        "//ops/reference:backend",
        "@deps//:json",
    ],
)
