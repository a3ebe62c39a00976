cc_binary(
    name = "probe",
    testonly = True,
    srcs = ["probe.cc"],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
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
