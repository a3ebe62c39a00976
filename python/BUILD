filegroup(
    name = "text",
    srcs = glob(["lockstep/_text/*.py"]),
    visibility = ["//data:__pkg__"],
)
