cc_binary(
    name = "pipeline",
    srcs = ["pipeline.cc"],
    deps = [
        "//job:job_file",
        "//train:seat",
    ],
)
