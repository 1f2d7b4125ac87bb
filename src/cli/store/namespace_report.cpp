#include "cli/store/namespace_report.h"

#include <algorithm>
#include <array>

#include "base/size.h"
#include "store/agent/http/namespaces.h"

namespace npukit::cli {

HitRate HitRate::of(const NamespaceStats& now, const NamespaceStats& before) {
  const auto grown = [&](std::uint64_t NamespaceStats::* count) {
    return growth(before.*count, now.*count);
  };
  if (now.asked_tokens == 0) {
    return {grown(&NamespaceStats::lookup_keys), grown(&NamespaceStats::lookup_hits)};
  }
  return {.asked_tokens = grown(&NamespaceStats::asked_tokens),
          .served_tokens = grown(&NamespaceStats::served_tokens)};
}

HitRate& HitRate::operator+=(const HitRate& other) {
  lookup_keys += other.lookup_keys;
  lookup_hits += other.lookup_hits;
  asked_tokens += other.asked_tokens;
  served_tokens += other.served_tokens;
  return *this;
}

std::optional<double> HitRate::share() const {
  const auto [hits, asked] = asked_tokens != 0 ? std::pair(served_tokens, asked_tokens)
                                               : std::pair(lookup_hits, lookup_keys);
  if (asked == 0) return std::nullopt;
  // The two counts are not read at one instant.
  return static_cast<double>(std::min(hits, asked)) / static_cast<double>(asked);
}

std::string HitRate::text() const {
  const std::optional<double> part = share();
  if (!part) return "-";
  return fmt::format("{:.1f}% of {}", 100 * *part, asked_tokens != 0 ? "tokens" : "look-ups");
}

void HitRate::add_to(Json& report, const std::string& name) const {
  report[name] = or_null(share());
  report[name + "_of"] = share() ? Json(asked_tokens != 0 ? "tokens" : "lookups") : Json();
}

Result<std::vector<NamespaceStats>> shown_namespaces(Store& store, const NamespaceName& named) {
  if (!named) return store.namespaces();
  NPUKIT_ASSIGN(const NamespaceStats own, store.namespace_stats());
  return std::vector{own};
}

Json namespace_json(const NamespaceStats& space) { return store::http::to_json(space); }

std::string describe_limits(const NamespaceStats& space) {
  return fmt::format(
      "{}, and {}",
      space.quota_bytes == 0 ? "no quota" : "a quota of " + format_size(space.quota_bytes),
      space.ttl.count() == 0 ? "no expiry" : "expiry after " + format_duration(space.ttl));
}

std::string size_or_dash(std::uint64_t bytes) { return bytes == 0 ? "-" : format_size(bytes); }

std::string format_duration(std::chrono::milliseconds time) {
  using namespace std::chrono_literals;
  constexpr std::array<std::pair<const char*, std::chrono::milliseconds>, 5> kUnits = {
      {{"d", 24h}, {"h", 1h}, {"m", 1min}, {"s", 1s}, {"ms", 1ms}}};
  std::string text;
  for (const auto& [name, unit] : kUnits) {
    if (time >= unit) text += fmt::format("{}{}", time / unit, name);
    time %= unit;
  }
  return text.empty() ? "0s" : text;
}

}  // namespace npukit::cli
