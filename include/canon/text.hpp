// Text to token ids and back. This needs PCRE2, utf8proc and nlohmann/json, through the target canon::text.
#pragma once

#include <canon/core/hide_macros.inc>

#include <canon/text/tokenizer.hpp>
#include <canon/version.hpp>

#include <canon/core/restore_macros.inc>
