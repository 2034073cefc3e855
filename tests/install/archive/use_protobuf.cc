// A host program's own use of Protocol Buffers and Abseil, in the system's versions.

#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/json_util.h"

extern "C" bool UseProtobuf() {
  namespace protobuf = google::protobuf;
  protobuf::FileDescriptorProto written;
  protobuf::FileDescriptorProto read;
  std::string json;
  if (!protobuf::TextFormat::ParseFromString("name: 'host.proto'", &written) ||
      !read.ParseFromString(written.SerializeAsString()) ||
      !protobuf::util::MessageToJsonString(read, &json).ok()) {
    return false;
  }
  absl::flat_hash_map<std::string, int> seen;
  ++seen[absl::StrCat(json, 1)];
  return seen.contains(R"({"name":"host.proto"}1)");
}
