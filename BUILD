filegroup(
    name = "examples",
    srcs = glob(["examples/*"]),
    visibility = ["//cli:__pkg__"],
)
