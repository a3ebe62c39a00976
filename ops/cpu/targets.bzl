"""How the CPU kernels are compiled, and for which instruction sets."""

# Leaves the baseline, AVX2, AVX-512 and NEON. The kernels keep vectors in arrays, which needs their
# length at compile time.
HIGHWAY_DEFINES = ["HWY_DISABLED_TARGETS=(%s)" % "|".join(["HWY_" + name for name in [
    "SSSE3",
    "SSE4",
    "AVX3_DL",
    "AVX3_ZEN4",
    "AVX3_SPR",
    "AVX10_2",
    "NEON_BF16",
    "ALL_SVE",
]])]

KERNEL_COPTS = [
    "-O3",
    # Scratch memory is declared as floats, and holds whatever a kernel needs.
    "-fno-strict-aliasing",
    # Warns about passing vectors to functions that are always inlined.
    "-Wno-psabi",
]
