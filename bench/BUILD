cc_binary(
    name = "kernels",
    srcs = ["kernels.cc"],
    deps = [
        "//job:job_file",
        "//model:weights",
        "//ops/cpu:backend",
        "//train:lanes",
        "//train:seat",
    ],
)

cc_binary(
    name = "pipeline",
    srcs = ["pipeline.cc"],
    deps = [
        "//job:job_file",
        "//train:seat",
    ],
)
