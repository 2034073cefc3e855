#!/usr/bin/env bash
# embed_page.sh PAGE.html STYLE.css MODULE.js...: prints the C++ source of PageTemplate().
#
# A page that is opened from a file cannot import modules, so they are joined into one, without
# their imports. Each comes after those that it imports, and top-level names are unique among them.
set -euo pipefail
shopt -u patsub_replacement 2>/dev/null || true

page=$(<"$1")
style=$(<"$2")
script=$(sed '/^import /{:more; /;$/!{N; b more}; d}' "${@:3}")
# The page's security policy lets only the script with this hash run.
hash=$(printf '%b' "$(printf '%s' "$script" | sha256sum | cut -c1-64 | sed 's/../\\x&/g')" | base64)

page=${page/'/* STYLE */'/$style}
page=${page/@SCRIPT_HASH@/$hash}
page=${page/'/* SCRIPT */'/$script}
printf '#include "report/page_template.h"\n\n'
printf 'std::string_view spillway::PageTemplate() {\n  return R"page(%s\n)page";\n}\n' "$page"
