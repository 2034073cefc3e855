cc_library(
    name = "torch",
    testonly = True,
    hdrs = glob([
        "include/**/*.h",
        "include/**/*.hpp",
    ]),
    includes = [
        "include",
        "include/torch/csrc/api/include",
    ],
    # By path, and found last, since that folder has other versions of the project's libraries.
    linkopts = [
        "%{prefix}/lib/libc10.so",
        "%{prefix}/lib/libtorch_cpu.so",
        "-Wl,-rpath,%{prefix}/lib",
    ],
    visibility = ["//visibility:public"],
)
