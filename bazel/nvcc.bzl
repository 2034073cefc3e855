"""Compiles one CUDA source with the toolkit that was found."""

load("@cuda//:toolkit.bzl", "CUDA_FOUND", "NVCC")
load("//bazel:defs.bzl", "REQUIRED_COPTS", "ROOT")

def cuda_library(name, src, fallback, hdrs):
    """A cc_library of one .cu file, which includes only its headers and the toolkit's.

    Args:
      name: the library's name.
      src: the CUDA source.
      fallback: the C++ source that takes its place if there is no toolkit.
      hdrs: the project's headers that it includes.
    """
    if not CUDA_FOUND:
        native.cc_library(name = name, srcs = [fallback], hdrs = hdrs, copts = REQUIRED_COPTS)
        return
    native.genrule(
        name = name + "_object",
        srcs = [src] + hdrs,
        outs = [name + ".pic.o"],
        cmd = " ".join([
            "'%s'" % NVCC,
            "-std=c++17 -O2 -arch=all-major --expt-relaxed-constexpr -Werror all-warnings",
            "-Xcompiler -fPIC -I%s -c $(location %s) -o $@" % (ROOT, src),
        ]),
    )
    native.cc_library(
        name = name,
        srcs = [name + ".pic.o"],
        hdrs = hdrs,
        implementation_deps = ["@cuda//:runtime"],
        linkstatic = True,
    )
