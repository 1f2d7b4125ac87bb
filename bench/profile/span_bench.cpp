// What a span costs while spans are off. The store's own cannot be taken out, so this times its
// smallest calls as they are and with their spans doubled, in short alternating rounds.
#include <fmt/core.h>

#include <array>
#include <chrono>
#include <cstdlib>

#include "../median.h"
#include "base/size.h"
#include "base/span.h"
#include "npukit/store.h"

namespace {

using namespace npukit;

constexpr int kRounds = 2001;
constexpr int kCallsPerRound = 512;
constexpr std::size_t kValueBytes = 4 * kKiB;

// `Spans` counts Span objects, and `Short` single tests, as in in_span() and the small get.
template <int Spans, int Short, typename Call>
bool within_spans(Call& call) {
  if constexpr (Short > 0) {
    return in_span("bench", [&] { return within_spans<Spans, Short - 1>(call); });
  } else if constexpr (Spans == 0) {
    return call();
  } else {
    const Span span("bench");
    return within_spans<Spans - 1, 0>(call);
  }
}

template <int Spans, int Short = 0, typename Call>
[[gnu::noinline]] double nanoseconds_per_call(Call& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCallsPerRound; ++i) {
    if (!within_spans<Spans, Short>(call)) std::abort();
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / kCallsPerRound;
}

template <int Spans, int Short = 0, typename Call>
std::string measure(const char* work, Call call) {
  std::vector<double> times;
  std::vector<double> ratios;
  for (int round = 0; round < kRounds; ++round) {
    const double before = nanoseconds_per_call<0>(call);
    const double doubled =
        nanoseconds_per_call<Spans, Short>(call) + nanoseconds_per_call<Spans, Short>(call);
    const double plain = before + nanoseconds_per_call<0>(call);
    times.push_back(plain / 2);
    ratios.push_back(doubled / plain);
  }
  return fmt::format(R"({{"work":"{}","ns":{},"added_percent":{}}})", work, median(times),
                     100 * (median(ratios) - 1));
}

}  // namespace

int main() {
  auto store = Store::open({.size = 4 * kMiB, .private_pool = true});
  if (!store || span_sink != nullptr) {
    fmt::print(stderr, "{}\n", store ? "unset NPUKIT_SPANS" : store.error().message);
    return 1;
  }
  std::array<std::byte, kValueBytes> value{};
  const Piece piece{value.data(), value.size()};
  const std::string key(100, 'k');
  const std::array<std::string_view, 1> keys{key};
  if (!store->put(key, value)) return 1;
  std::uint64_t serial = 0;

  const std::string look_up =
      measure<0, 1>("look-up of one key", [&] { return store->longest_prefix(keys) == 1; });
  const std::string get =
      measure<0, 1>("get of 4 KiB", [&] { return store->get({key, {&piece, 1}}).has_value(); });
  const std::string put = measure<2>("put of 4 KiB that evicts", [&] {
    return store->put(std::to_string(++serial), value).has_value();
  });
  fmt::print("{{\"runs\":[{},{},{}]}}\n", look_up, get, put);
}
