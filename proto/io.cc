#include "proto/io.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "google/protobuf/arena.h"
#include "proto/file.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/plan.h"
#include "proto/spillway.pb.h"
#include "proto/validate.h"
#include "proto/wire/convert.h"
#include "proto/wire/encoding.h"

namespace spillway {
namespace {

using google::protobuf::Arena;
using wire::Encoding;

// Each kind of file counts its own versions, and all have reached this one.
constexpr uint32_t kNewestVersion = 2;

// A file states the oldest version that has all its fields and its rules, so that older releases
// read it.
template <typename Value>
uint32_t VersionOf(const Value& value) {
  if constexpr (std::is_same_v<Value, Graph>) {
    if (value.modelled_for || !value.measured_on.empty() ||
        std::ranges::any_of(
            value.tensors,
            [](const Tensor& tensor) { return tensor.restorable_hold || tensor.changed_bytes; }) ||
        std::ranges::any_of(value.ops, [](const Op& op) {
          return op.movable || op.rows != 0 || !op.lookups.empty();
        })) {
      return 2;
    }
  }
  if constexpr (std::is_same_v<Value, Hardware>) return wire::NeedsVersionTwo(value) ? 2 : 1;
  if constexpr (std::is_same_v<Value, Plan>) return value.version;
  return 1;
}

// Bounds the lists that have no limit of their own, such as pins and events.
constexpr Bytes kMaxParsedBytes = 4 * kGiB;

absl::Status CheckVersion(uint32_t version) {
  if (version <= kNewestVersion) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("format version ", version,
                                                 " is newer than this release reads (version ",
                                                 kNewestVersion, "); upgrade Spillway"));
}

template <typename Message>
absl::Status CheckLimits(const Message& message) {
  if constexpr (std::is_same_v<Message, format::Graph>) {
    SPILLWAY_RETURN_IF_ERROR(ValidateGraphSize(message.tensors_size(), message.ops_size()));
  }
  if (message.GetArena()->SpaceAllocated() <= kMaxParsedBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("its entries take more than the limit of ",
                                                 FormatBytes(kMaxParsedBytes), " of memory"));
}

// The version of a file whose other fields may be unknown. Zero if it cannot be found.
uint32_t PeekVersion(std::string_view bytes, Encoding encoding) {
  format::Header header;
  wire::Decode(bytes, encoding, wire::UnknownFields::kSkip, absl::OkStatus, header).IgnoreError();
  return header.format_version();
}

template <typename Value, typename Message>
absl::StatusOr<Value> FromBytes(std::string_view bytes, Encoding encoding) {
  Arena arena;
  Message& message = *Arena::Create<Message>(&arena);
  const absl::Status decoded = wire::Decode(
      bytes, encoding, wire::UnknownFields::kRefuse, [&] { return CheckLimits(message); }, message);
  // A newer version explains any other error, and may be stated after the place of that error.
  SPILLWAY_RETURN_IF_ERROR(CheckVersion(message.format_version()));
  if (!decoded.ok() && message.format_version() == 0 && CheckLimits(message).ok()) {
    SPILLWAY_RETURN_IF_ERROR(CheckVersion(PeekVersion(bytes, encoding)));
  }
  SPILLWAY_RETURN_IF_ERROR(decoded);
  return wire::FromMessage(message);
}

template <typename Value, typename Message>
absl::StatusOr<Value> Read(const std::string& path) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  const absl::StatusOr<Encoding> encoding = wire::EncodingOf(path);
  if (!encoding.ok()) return InFile(path, encoding.status());
  absl::StatusOr<Value> value = FromBytes<Value, Message>(bytes, *encoding);
  if (!value.ok()) return InFile(path, value.status());
  return value;
}

template <typename Message, typename Value>
absl::StatusOr<std::string> ToBytes(const Value& value, std::string_view path) {
  SPILLWAY_ASSIGN_OR_RETURN(const Encoding encoding, wire::EncodingOf(path));
  Arena arena;
  Message& message = *Arena::Create<Message>(&arena);
  message.set_format_version(VersionOf(value));
  SPILLWAY_RETURN_IF_ERROR(wire::ToMessage(value, message));
  SPILLWAY_ASSIGN_OR_RETURN(std::string bytes, wire::Encode(message, encoding));
  if (std::ssize(bytes) <= kMaxFileBytes) return bytes;
  return absl::InvalidArgumentError(absl::StrCat("it would be larger than the limit of ",
                                                 FormatBytes(kMaxFileBytes),
                                                 "; the binary encoding (.pb) is the smallest"));
}

template <typename Message, typename Value>
absl::Status Write(const Value& value, const std::string& path) {
  const absl::StatusOr<std::string> bytes = ToBytes<Message>(value, path);
  return bytes.ok() ? WriteFile(path, *bytes) : InFile(path, bytes.status());
}

}  // namespace

absl::StatusOr<Graph> ReadGraph(const std::string& path) {
  return Read<Graph, format::Graph>(path);
}

absl::StatusOr<Plan> ReadPlan(const std::string& path) { return Read<Plan, format::Plan>(path); }

absl::StatusOr<Hardware> ReadHardware(const std::string& path) {
  return Read<Hardware, format::Hardware>(path);
}

absl::Status WriteGraph(const Graph& graph, const std::string& path) {
  return Write<format::Graph>(graph, path);
}

absl::Status WritePlan(const Plan& plan, const std::string& path) {
  return Write<format::Plan>(plan, path);
}

absl::Status WriteHardware(const Hardware& hardware, const std::string& path) {
  return Write<format::Hardware>(hardware, path);
}

absl::StatusOr<std::string> SerializeGraph(const Graph& graph) {
  return ToBytes<format::Graph>(graph, "graph.pb");
}

absl::StatusOr<Graph> ParseGraph(std::string_view bytes) {
  return FromBytes<Graph, format::Graph>(bytes, Encoding::kBinary);
}

absl::StatusOr<Work> WorkNamed(std::string_view kind, std::string_view type,
                               std::string_view launch) {
  format::Work::Kind its_kind{};
  format::Work::Type its_type{};
  format::Work::Launch its_launch{};
  const auto unknown = [](std::string_view name, std::string_view what) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", Printable(name), "' is no ", what, " of work"));
  };
  if (!format::Work::Kind_Parse(kind, &its_kind)) return unknown(kind, "kind");
  if (!format::Work::Type_Parse(type, &its_type)) return unknown(type, "type");
  if (!format::Work::Launch_Parse(launch, &its_launch)) return unknown(launch, "launch");
  return Work{static_cast<WorkKind>(its_kind), static_cast<NumberType>(its_type),
              static_cast<Launch>(its_launch)};
}

absl::Status CheckOutputPath(const std::string& path) {
  SPILLWAY_RETURN_IF_ERROR(InFile(path, wire::EncodingOf(path).status()));
  return CheckWritable(path);
}

}  // namespace spillway
