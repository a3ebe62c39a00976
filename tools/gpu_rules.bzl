"""Compiles CUDA kernels, and leaves out what needs the toolkit on a machine without one."""

load("@cuda//:toolkit.bzl", "NVCC", "NVCC_VERSION")
load("@deps//:prefix.bzl", "DEPS")

# For target_compatible_with.
NEEDS_CUDA = [] if NVCC else ["@cuda//:missing"]

def if_cuda(values):
    return values if NVCC else []

def backend_library(name, deps, **attrs):
    """The back end as a shared library, over whichever kernels and NVIDIA functions `deps` has."""
    native.cc_binary(
        name = name,
        additional_linker_inputs = ["//ops/cuda:exports.lds"],
        linkopts = [
            "-Wl,--version-script=$(location //ops/cuda:exports.lds)",
            "-Wl,--no-undefined",
            "-Wl,--gc-sections",
            "-ldl",
        ],
        linkshared = True,
        target_compatible_with = NEEDS_CUDA,
        deps = ["//ops/cuda:backend"] + deps + ["//ops:library"],
        **attrs
    )

_FLAGS = [
    "-std=c++20",
    "-O3",
    "--compress-mode=size",
    # The guarantee, and the same arithmetic as on the CPU.
    "--fmad=false",
    "--ftz=true",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--Werror=all-warnings",
    "-Xcompiler=-fPIC,-Wall,-Wextra,-Werror,-Wno-missing-field-initializers",
]

_EVERY_ARCHITECTURE = [
    "-gencode=arch=compute_75,code=sm_75",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_89,code=sm_89",
    "-gencode=arch=compute_90,code=[sm_90,sm_100,sm_120,compute_90]",
]

def _architectures(ctx):
    """Those of $LOCKSTEP_CUDA_ARCHS, such as "75,90", or else all."""
    chosen = [it for it in ctx.var.get("cuda_archs", "").split(",") if it]
    return ["-gencode=arch=compute_%s,code=sm_%s" % (it, it) for it in chosen] or _EVERY_ARCHITECTURE

def _cuda_object(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    headers = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps]
    ctx.actions.run(
        executable = NVCC,
        arguments = _FLAGS + _architectures(ctx) + ["-ccbin", DEPS + "/bin/g++", "-I.", "-c", ctx.file.src.path, "-o", output.path],
        inputs = depset([ctx.file.src] + ctx.files.hdrs, transitive = headers),
        outputs = [output],
        # The version is here so that a new compiler at the same path is a new action. nvcc names
        # its temporary files after its process id, which is the same in every sandbox.
        env = {"NVCC_VERSION": NVCC_VERSION, "PATH": "/usr/bin:/bin", "TMPDIR": output.dirname},
        mnemonic = "Nvcc",
        progress_message = "Compiling " + ctx.file.src.short_path,
    )
    return [DefaultInfo(files = depset([output]))]

cuda_object = rule(
    implementation = _cuda_object,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = [".cuh", ".h"]),
        "src": attr.label(allow_single_file = [".cu"], mandatory = True),
    },
)
