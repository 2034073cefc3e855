// The files in page/, which embed_page.sh joins into one.

#ifndef SPILLWAY_REPORT_PAGE_TEMPLATE_H_
#define SPILLWAY_REPORT_PAGE_TEMPLATE_H_

#include <string_view>

namespace spillway {

// The whole page, with the string "@DATA@" where its JSON goes.
std::string_view PageTemplate();

}  // namespace spillway

#endif  // SPILLWAY_REPORT_PAGE_TEMPLATE_H_
