// Where a comparison keeps each of its runs.
#pragma once

#include <canon/io/checksum.hpp>

#include "playground/report.hpp"

namespace canon::detail::playground {

/// From the comparison's directory. It is safe whatever the variant's name, and different for names that differ.
inline std::string run_path(const Variant& variant, double rate, Index seed, bool nudged = false) {
  std::string plain = variant.name.substr(0, 40);
  const auto is_odd = [](char c) { return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9'); };
  std::ranges::replace_if(plain, is_odd, '_');
  return join("runs/", plain, "-", fingerprint(variant.name, 8), "/rate-", format_rate(rate), "-seed-", seed,
              nudged ? "-nudged" : "");
}

}  // namespace canon::detail::playground
