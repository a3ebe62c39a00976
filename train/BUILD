load("//tools:layers.bzl", "later_folders")
load("//tools:precompiled.bzl", "UNHURRIED")
load("//tools:rules.bzl", "folder_library", "unit", "unit_test")

package(default_visibility = later_folders())

unit(
    name = "metrics/tracker",
    deps = [
        ":execute/lanes",
        ":execute/rank_info",
        ":metrics/early_stopping",
        ":metrics/step_metrics",
        ":observer",
        "//base:file",
        "//job:schedule",
        "//sync:exchange",
    ],
)

unit(
    name = "checkpoint/checkpoint",
    deps = [
        ":checkpoint/format",
        "//base:sha256",
        "//data:source",
        "//job:changes",
        "//job:complete",
        "//model:weights",
        "//proto:checkpoint",
        "@deps//:json",
    ],
)

unit(
    name = "metrics/evaluator",
    deps = [
        ":execute/lanes",
        ":execute/rank_info",
        ":execute/shard_source",
        ":metrics/set_metrics",
        "//sync:exchange",
    ],
)

unit(
    name = "execute/lanes",
    test_deps = [
        ":testing",
        "//ops/reference:backend",
    ],
    deps = [
        ":execute/memory_plan",
        ":setup",
        "//base:process",
        "//data:pipeline/loader",
        "//graph:plan",
    ],
)

unit(
    name = "loop",
    test_deps = [
        ":testing",
        "//ops/cpu:backend",
        "//ops/reference:backend",
    ],
    deps = [
        ":checkpoint/checkpointer",
        ":diagnose/inspector",
        ":diagnose/profiler",
        ":execute/shard_balancer",
        ":execute/step_executor",
        ":generation",
        ":metrics/step_meter",
        ":metrics/validator",
        ":rate_limiter",
        ":state",
        ":verify/spot_checker",
        "//sync:state_transfer",
    ],
)

unit(
    name = "generation",
    deps = [
        ":execute/rank_info",
        "//proto:cluster",
        "//sync:exchange",
    ],
)

unit(
    name = "state",
    deps = [
        ":checkpoint/job_weights",
        ":checkpoint/writer",
        ":metrics/skips",
        ":metrics/tracker",
        ":verify/hash_chain",
        "//job:averaging",
        "//job:sharing",
        "//sync:state_transfer",
    ],
)

unit(
    name = "checkpoint/checkpointer",
    deps = [
        ":execute/needs",
        ":generation",
        ":state",
        "//base:sha256",
        "//job:metrics",
    ],
)

unit(
    name = "metrics/validator",
    deps = [
        ":generate/sample",
        ":generation",
        ":metrics/confusion",
        ":metrics/evaluator",
        ":metrics/skips",
        ":predict/examples",
        ":state",
    ],
)

unit(
    name = "observer",
    deps = [
        ":checkpoint/checkpoint",
        "//proto:cluster",
    ],
)

unit(
    name = "execute/shard_balancer",
    deps = [
        ":execute/rank_info",
        "//sync:exchange",
    ],
)

unit(
    name = "execute/rank_info",
    deps = [
        ":setup",
        "//data:pipeline/loader",
    ],
)

unit(
    name = "setup",
    deps = [
        "//data:pipeline/collator",
        "//data:pipeline/image_collator",
        "//data:pipeline/record_collator",
        "//data:pipeline/token_collator",
        "//job:batch_schedule",
        "//job:complete",
        "//job:schedule",
        "//model:program",
        "//model:tasks/tasks",
        "//proto:checkpoint",
    ],
)

unit(
    name = "metrics/skips",
    deps = [
        ":execute/gather",
        ":observer",
    ],
)

unit(
    name = "execute/step_executor",
    deps = [
        ":execute/chain_runner",
        ":execute/lanes",
        ":execute/rank_info",
        ":execute/shard_source",
        "//job:schedule",
        "//ops:optim/flat_norm",
        "//sync:exchange",
    ],
)

unit(
    name = "testing",
    testonly = True,
    deps = [
        ":loop",
        "//job:checkpoint_parts",
        "//job:message_bytes",
        "//job:testing",
        "//model:testing",
        "//ops:core/host_backend",
    ],
)

unit_test(
    name = "cuda_test",
    deps = [
        ":testing",
        "//ops/cuda:testing",
        "//ops/reference:backend",
    ],
)

unit_test(
    name = "allreduce_test",
    deps = [
        ":testing",
        "//ops/cpu:backend",
        "//ops/cuda:testing",
        "//sync:allreduce",
        "//sync:testing",
        "//sync:tls_group",
        "//sync:ucc",
    ],
)

unit(
    name = "metrics/confusion",
    deps = [":execute/gather"],
)

unit(
    name = "execute/gather",
    deps = [
        ":execute/rank_info",
        "//sync:exchange",
    ],
)

unit(
    name = "diagnose/inspector",
    deps = [
        ":execute/lanes",
        ":execute/rank_info",
        ":execute/shard_source",
    ],
)

unit(
    name = "diagnose/post_mortem",
    deps = [":loop"],
)

unit(
    name = "diagnose/profiler",
    deps = [
        ":execute/gather",
        "//telemetry:analysis",
        "//telemetry:chrome_trace",
    ],
)

unit(
    name = "metrics/step_meter",
    deps = [
        "//proto:cluster",
        "//sync:exchange",
    ],
)

unit(
    name = "metrics/step_metrics",
    deps = [
        "//model:program",
        "//ops:kernel_math",
        "//proto:job",
    ],
)

unit_test(
    name = "precision_test",
    deps = [
        ":testing",
        "//ops/cpu:backend",
    ],
)

unit(
    name = "execute/needs",
    deps = [
        ":execute/memory_plan",
        ":setup",
        "//data:pipeline/loader",
        "//graph:plan",
        "//ops/cpu:backend",
        "//ops/reference:backend",
    ],
)

unit(
    name = "rate_limiter",
    deps = [
        "//base:clock",
        "//base:status",
    ],
)

unit(
    name = "describe_data",
    deps = [
        ":setup",
        "//job:yaml_writer",
    ],
)

unit(
    name = "execute/shard_source",
    deps = [
        ":execute/gather",
        ":execute/lanes",
    ],
)

unit(
    name = "metrics/early_stopping",
    deps = [":setup"],
)

unit(
    name = "verify/hash_chain",
    deps = [
        ":execute/lanes",
        ":execute/rank_info",
        ":verify/state_hash",
        "//sync:control_channel",
    ],
)

unit(
    name = "verify/spot_checker",
    deps = [
        ":execute/step_executor",
        ":verify/state_hash",
        ":verify/vote",
        "//proto:cluster",
    ],
)

unit(
    name = "verify/state_hash",
    copts = ["-O3"],
    deps = [
        "//model:program",
        "//model:weights",
        "@deps//:xxhash",
    ],
)

unit(
    name = "verify/vote",
)

unit(
    name = "generate/generator",
    deps = [
        ":execute/model_state",
        "//base:portable_math",
        "//graph:narrow_base",
        "//graph:plan",
        "//job:schema",
        "//model:program",
    ],
)

unit(
    name = "generate/sample",
    deps = [
        ":generate/generator",
        ":setup",
        "//model/zoo:text/transformer",
    ],
)

unit(
    name = "metrics/ranking",
    deps = [],
)

unit(
    name = "metrics/set_metrics",
    deps = [
        ":execute/gather",
        ":metrics/ranking",
        "//base:portable_math",
    ],
)

unit(
    name = "predict/answer",
    copts = UNHURRIED,
    deps = [
        ":setup",
        "//base:portable_math",
    ],
)

unit(
    name = "predict/examples",
    copts = UNHURRIED,
    deps = [
        ":predict/answer",
        "//data:image/contact_sheet",
        "//proto:job",
    ],
)

unit(
    name = "execute/model_state",
    deps = [
        "//base:file_bytes",
        "//model:weights",
    ],
)

unit(
    name = "execute/lowering",
    deps = [
        ":execute/model_state",
        "//graph:fuse",
        "//graph:fuse_kernels",
        "//graph:hand_over",
        "//graph:narrow_base",
        "//graph:passes",
        "//graph:recompute",
    ],
)

unit(
    name = "execute/memory_plan",
    deps = [
        ":execute/lowering",
        "//data:pipeline/loader",
        "//job:sharing",
        "//sync:block_transfer",
    ],
)

unit(
    name = "execute/chain_runner",
    deps = [
        ":execute/shard_source",
        "//sync:exchange",
    ],
)

unit(
    name = "checkpoint/format",
    deps = [
        "//base:sha256",
        "//model:weights",
    ],
)

unit(
    name = "checkpoint/job_weights",
    deps = [
        ":checkpoint/checkpoint",
        ":execute/model_state",
    ],
)

unit(
    name = "checkpoint/writer",
    deps = [
        ":checkpoint/checkpoint",
        ":execute/gather",
        "//base:file_parts",
    ],
)

unit_test(
    name = "cuda_plans_test",
    deps = [
        ":execute/lowering",
        "//job:testing",
        "//model:tasks/tasks",
        "//ops/cuda:backend",
        "//ops/cuda/kernels",
        "//ops/cuda/libraries",
        "//ops/reference:backend",
        "@cuda//:driver_stub",
    ],
)

unit_test(
    name = "upload_test",
    deps = [
        ":testing",
        "//data:formats/png_writer",
        "//ops/cuda:testing",
        "//sync:allreduce",
        "//sync:testing",
        "//sync:ucc",
    ],
)

folder_library()
