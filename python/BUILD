filegroup(
    name = "text",
    srcs = glob(["lockstep/_text/*.py"]),
    visibility = ["//data:__pkg__"],
)

filegroup(
    name = "table",
    srcs = glob(["lockstep/_table/*.py"]),
    visibility = ["//data:__pkg__"],
)
