package(default_visibility = ["//visibility:public"])

exports_files(["protoc"])

cc_library(
    name = "prefix",
    includes = ["include"],
    linkopts = [
        "-L%{prefix}/lib",
        "-Wl,-rpath,%{prefix}/lib",
        "-Wl,--as-needed",
        "-pthread",
    ],
    visibility = ["//visibility:private"],
)

cc_library(
    name = "abseil",
    hdrs = glob(["include/absl/**"]),
    linkopts = ["%{abseil}"],
    deps = [":prefix"],
)

cc_library(
    name = "protobuf",
    hdrs = glob([
        "include/google/protobuf/**",
        "include/utf8_*.h",
    ]),
    linkopts = [
        "-lprotobuf",
        "-lutf8_validity",
    ],
    deps = [":abseil"],
)

cc_library(
    name = "onnx",
    hdrs = glob(["include/onnx/**"]),
    defines = [
        "ONNX_ML=1",
        "ONNX_NAMESPACE=onnx",
    ],
    linkopts = [
        "-lonnx",
        "-lonnx_proto",
    ],
    deps = [":protobuf"],
)

cc_library(
    name = "zlib",
    hdrs = [
        "include/zconf.h",
        "include/zlib.h",
    ],
    linkopts = ["-lz"],
    deps = [":prefix"],
)

cc_library(
    name = "eigen",
    hdrs = glob(["include/eigen3/Eigen/**"]),
    includes = ["include/eigen3"],
)

cc_library(
    name = "cli11",
    hdrs = glob(["include/CLI/**"]),
    deps = [":prefix"],
)

cc_library(
    name = "json",
    hdrs = glob(["include/nlohmann/**"]),
    deps = [":prefix"],
)

cc_library(
    name = "gtest",
    testonly = True,
    hdrs = glob([
        "include/gmock/**",
        "include/gtest/**",
    ]),
    linkopts = [
        "-lgtest_main",
        "-lgmock",
        "-lgtest",
    ],
    deps = [":prefix"],
)
