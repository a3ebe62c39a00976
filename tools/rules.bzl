"""Shorthand for the usual target: NAME.h, NAME.cc and a NAME_test.cc beside them."""

load(":layers.bzl", "earlier_libraries", "own_library")
load(":precompiled.bzl", "PRECOMPILED", "PRECOMPILED_COPTS", "UNHURRIED")
load(":unity.bzl", "objects", "sources")

def unit(name, deps = [], srcs = [], hdrs = [], test_deps = [], copts = [], **attrs):
    """Whichever of NAME.h and NAME.cc exist, and a test if NAME_test.cc does.

    Its code is compiled into the folder's library, unless it is only for tests.

    Args:
      name: The target, and the stem of its files.
      deps: Its dependencies, beside Abseil.
      srcs: Further sources.
      hdrs: Further headers.
      test_deps: Further dependencies of the test.
      copts: Further options of the compiler.
      **attrs: Passed to `sources`, or to cc_library if it is only for tests.
    """
    rule = separate_library if attrs.get("testonly") else sources
    rule(
        name = name,
        srcs = native.glob([name + ".cc"], allow_empty = True) + srcs,
        hdrs = native.glob([name + ".h"], allow_empty = True) + hdrs,
        copts = PRECOMPILED_COPTS + copts,
        deps = deps + PRECOMPILED + ["@deps//:absl"],
        **attrs
    )
    if native.glob([name + "_test.cc"], allow_empty = True):
        unit_test(name + "_test", deps = [":" + name] + test_deps)

def unit_test(name, deps, **attrs):
    native.cc_test(
        name = name,
        size = "medium",
        srcs = [name + ".cc"],
        # Tests compile in half the time, and the code under test is still optimised.
        copts = ["-include", "$(BINDIR)/tools/precompiled_for_tests.h"] + UNHURRIED,
        deps = deps + ["//base:testing", "//tools:precompiled_for_tests", own_library()],
        **attrs
    )

def package_objects(name = "objects"):
    """Compiles the units above it in the BUILD file, for the folder's library."""
    units = [it for it in native.existing_rules().values() if it["kind"] == "sources"]
    objects(name = name, of = [it["name"] for it in units if "separate" not in it["tags"]])

def folder_library(name = "library", subpackages = []):
    """The code of a top-level folder, which programs link. It ends the folder's BUILD file.

    Args:
      name: The target.
      subpackages: Those that end with package_objects().
    """
    package_objects()
    parts = [":objects"] + ["//%s/%s:objects" % (native.package_name(), it) for it in subpackages]
    native.cc_library(name = name, srcs = parts, linkstatic = True, deps = parts + earlier_libraries())

def separate_library(name, srcs, deps, hdrs = [], copts = [], **attrs):
    """A unity build of code that the folder's library leaves out.

    Args:
      name: The target.
      srcs: Its sources and private headers.
      deps: Its dependencies.
      hdrs: Its headers.
      copts: Options of the compiler.
      **attrs: Passed to cc_library.
    """
    common = {key: attrs[key] for key in ["target_compatible_with", "testonly"] if key in attrs}
    parts = [name + "_sources", name + "_objects"]
    sources(name = parts[0], srcs = srcs, hdrs = hdrs, copts = copts, deps = deps, tags = ["separate"], **common)
    objects(name = parts[1], of = parts[:1], **common)
    native.cc_library(
        name = name,
        srcs = parts[1:] if [it for it in srcs if it.endswith(".cc")] else [],
        linkstatic = True,
        deps = parts[:1],
        **attrs
    )

def program(name, srcs, deps, copts = [], linkopts = [], **attrs):
    """A program, linked with the libraries of the folders that it may use."""
    separate_library(name + "_main", srcs, deps + PRECOMPILED, copts = PRECOMPILED_COPTS + copts, **attrs)
    native.cc_binary(name = name, deps = [name + "_main", own_library()], linkopts = linkopts, **attrs)

def embedded_files(name, srcs, header, function):
    """NAME.cc, which defines a function that gives each file's contents by its base name.

    Args:
      name: The stem of the source.
      srcs: Files of text.
      header: Where the function is declared.
      function: Its qualified name.
    """
    native.genrule(
        name = name + "_source",
        srcs = srcs,
        outs = [name + ".cc"],
        cmd = """{{
      echo '#include "{header}"'
      echo 'decltype({function}()) {function}() {{ return {{'
      for file in $(SRCS); do
        printf '{{"%s", R"asset(' "$$(basename "$$file")"
        cat "$$file"
        echo ')asset"}},'
      done
      echo '}}; }}'
    }} >$@""".format(header = header, function = function),
    )
