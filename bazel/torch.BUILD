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
    linkopts = [
        "%{prefix}/lib/libc10.so",
        "%{prefix}/lib/libtorch_cpu.so",
        "-Wl,-rpath,%{prefix}/lib",
    ],
    visibility = ["//visibility:public"],
)
