// JSON whose members keep their order.

#ifndef SPILLWAY_REPORT_JSON_H_
#define SPILLWAY_REPORT_JSON_H_

#include <string>

#include "nlohmann/json.hpp"

namespace spillway {

using Json = nlohmann::ordered_json;

// In ASCII, so that no name can drive a terminal. Bytes that are not UTF-8 become U+FFFD, and
// numbers that are not finite become null. Without an indent it is one line.
inline std::string Serialize(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace spillway

#endif  // SPILLWAY_REPORT_JSON_H_
