cc_binary(
    name = "train",
    srcs = ["train.cc"],
    data = ["//ops/cuda:library"],
    deps = [
        "//job:job_file",
        "//ops/cuda:loader",
        "//train:loop",
    ],
)
