"""A hash of the source files of some libraries and of all that they depend on."""

_SourcesInfo = provider("The source files below a target.", fields = ["files"])

def _collect(_target, ctx):
    own = getattr(ctx.rule.files, "srcs", []) + getattr(ctx.rule.files, "hdrs", [])
    below = [dep[_SourcesInfo].files for dep in getattr(ctx.rule.attr, "deps", [])]
    return [_SourcesInfo(files = depset([file for file in own if file.is_source], transitive = below))]

_sources = aspect(implementation = _collect, attr_aspects = ["deps"])

def _source_hash(ctx):
    files = depset(transitive = [target[_SourcesInfo].files for target in ctx.attr.of])
    ctx.actions.run_shell(
        inputs = files,
        outputs = [ctx.outputs.out],
        arguments = [ctx.outputs.out.path] + sorted([file.path for file in files.to_list()]),
        command = """printf '"%.12s"\\n' "$(cat "${@:2}" | sha256sum)" >"$1" """,
    )

source_hash = rule(
    doc = "Writes the hash as a C++ string literal.",
    implementation = _source_hash,
    attrs = {
        "of": attr.label_list(aspects = [_sources]),
        "out": attr.output(),
    },
)
