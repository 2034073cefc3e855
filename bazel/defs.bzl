"""Rules shared by the project's BUILD files."""

load(":unity.bzl", "unity_source")

# Optimising assertion macros triples the build time and speeds up nothing under test. Checking
# them for undefined behaviour is slow to compile too, so only the libraries get that.
TEST_COPTS = ["-O0", "-U_FORTIFY_SOURCE", "-fno-sanitize=undefined"]

# This repository's folder in the execution root.
ROOT = Label("//:BUILD.bazel").workspace_root or "."

_IS_DEPENDENCY = ROOT != "."

# Another workspace does not read .bazelrc, so there the targets carry the flags that they need.
# Keep the two in step; .bazelrc gives the reasons.
REQUIRED_COPTS = ["-std=c++20", "-ffp-contract=off", "-DNDEBUG"] if _IS_DEPENDENCY else []

def _with_gcc(values):
    return select({Label("//bazel:gcc"): values, "//conditions:default": []})

def _copts_with(name):
    return REQUIRED_COPTS + _with_gcc(["-include", "bazel/%s.h" % name])

# buildifier: disable=function-docstring-args
def cc_library(name, srcs = [], copts = [], implementation_deps = [], **kwargs):
    """Bazel's cc_library, compiled with the precompiled common headers.

    Under the sanitizers its sources are one translation unit, so their private names must differ.
    """
    sources = [each for each in srcs if each.endswith(".cc")]
    if len(sources) > 1:
        unity_source(name = name + "_unity", srcs = sources, testonly = kwargs.get("testonly"))
        joined = [name + "_unity"] + [each for each in srcs if each not in sources]
        unity = Label("//bazel:unity")
        srcs = select({unity: joined, "//conditions:default": srcs})
        kwargs["textual_hdrs"] = select({unity: sources, "//conditions:default": []})
    native.cc_library(
        name = name,
        srcs = srcs,
        copts = _copts_with("common_headers") + copts,
        implementation_deps = implementation_deps + _with_gcc([Label("//bazel:common_headers")]),
        linkstatic = _IS_DEPENDENCY,  # In place of --dynamic_mode=off.
        **kwargs
    )

# buildifier: disable=function-docstring-args
def cc_binary(name, copts = [], deps = [], **kwargs):
    """Bazel's cc_binary, compiled with the precompiled common headers."""
    native.cc_binary(
        name = name,
        copts = _copts_with("common_headers") + copts,
        deps = deps + _with_gcc([Label("//bazel:common_headers")]),
        **kwargs
    )

def spillway_test(name, deps = [], threaded = False, too_slow_for_tsan = [], tags = [], **kwargs):
    """A GoogleTest binary built from NAME.cc, unless srcs is given.

    Args:
      name: the target's name.
      deps: libraries under test.
      threaded: whether it starts threads, so that CI also runs it under ThreadSanitizer.
      too_slow_for_tsan: patterns for the cases that ThreadSanitizer leaves out.
      tags: further tags.
      **kwargs: passed to cc_test.
    """
    native.cc_test(
        name = name,
        srcs = kwargs.pop("srcs", [name + ".cc"]),
        args = kwargs.pop("args", []) + select({
            Label("//bazel:tsan"): ["--gtest_filter=-" + ":".join(too_slow_for_tsan)],
            "//conditions:default": [],
        }),
        size = kwargs.pop("size", "medium"),
        copts = TEST_COPTS + _copts_with("test_headers") + kwargs.pop("copts", []),
        tags = tags + (["threaded"] if threaded else []),
        deps = deps + ["@libraries//:abseil", "@libraries//:gtest"] +
               _with_gcc([Label("//bazel:test_headers")]),
        **kwargs
    )
