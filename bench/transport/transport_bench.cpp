// The transport alone, on loopback, for tuning. Source and target are 1 GiB each, far beyond the
// CPU's caches. Compare with `iperf3 -P STREAMS`.
//
//   transport_bench [streams=4] [block=8M] [batch=16] [huge=1] [ucx=0] [unix=0]
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "../median.h"
#include "base/errors.h"
#include "base/size.h"
#include "base/text.h"
#include "store/core/transport/peer.h"
#include "store/core/transport/server.h"

namespace npukit::store {
namespace {

using Clock = std::chrono::steady_clock;
using Settings = std::map<std::string, std::uint64_t, std::less<>>;

constexpr std::uint64_t kWorkingSet = kGiB;

std::shared_ptr<char> map_filled(bool huge, char filling) {
  void* memory =
      mmap(nullptr, kWorkingSet, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, kWorkingSet, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  std::memset(memory, filling, kWorkingSet);
  return {static_cast<char*>(memory), [](char* start) { munmap(start, kWorkingSet); }};
}

// The key "N" is block N. A put overwrites it.
class BlockBackend final : public Backend {
 public:
  BlockBackend(std::uint64_t block, bool huge) : block_(block), memory_(map_filled(huge, 'h')) {}

  std::vector<std::optional<CopyInfo>> describe(Keys keys) override {
    return {keys.size(), CopyInfo{block_, 1}};
  }
  std::vector<std::optional<Held>> hold(Keys keys, Purpose /*purpose*/) override {
    std::vector<std::optional<Held>> held;
    for (const auto key : keys) held.emplace_back(Held{memory_, {{at(key), block_}}, block_, 1});
    return held;
  }
  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t>) override {
    std::vector<Result<Incoming>> reservations;
    for (const auto key : keys) reservations.emplace_back(Incoming{memory_, {{at(key), block_}}});
    return reservations;
  }
  std::vector<Status> commit(std::span<const Incoming> values) override {
    return std::vector<Status>(values.size());
  }
  std::vector<Status> remove(Removals removals, RemovalScope) override {
    return std::vector<Status>(removals.size());
  }
  std::vector<Status> act(Action, Keys) override { return std::vector<Status>(1); }
  [[nodiscard]] std::uint64_t capacity() const override { return kWorkingSet; }

 private:
  [[nodiscard]] char* at(std::string_view key) const {
    return memory_.get() + *parse_integer<std::uint64_t>(key) * block_;
  }

  std::uint64_t block_;
  std::shared_ptr<char> memory_;
};

// The median of `rounds`, in seconds.
template <typename Action>
Result<double> median_time(int rounds, Action action) {
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) {
    const auto start = Clock::now();
    NPUKIT_TRY(action());
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  return median(times);
}

template <typename Item, typename Call>
Status in_batches(const std::vector<Item>& items, std::size_t batch, Call call) {
  for (std::size_t at = 0; at < items.size(); at += batch) {
    const auto some = std::span(items).subspan(at, std::min(batch, items.size() - at));
    for (const Status& status : call(some)) NPUKIT_TRY(status);
  }
  return {};
}

Status run(const Settings& settings) {
  const std::uint64_t block = std::clamp(settings.at("block"), 4 * kKiB, kWorkingSet);
  const std::uint64_t batch = std::max<std::uint64_t>(settings.at("batch"), 1);
  const bool ucx = settings.at("ucx") != 0;
  const Security security{.secret = fmt::format("{}", Clock::now().time_since_epoch().count())};
  BlockBackend backend(block, settings.at("huge") != 0);
  const std::string address = settings.at("unix") != 0
                                  ? fmt::format("unix:/tmp/npukit-bench-{}.socket", getpid())
                                  : "127.0.0.1:0";
  NPUKIT_ASSIGN(const auto server,
                Server::start({.address = address, .security = security, .ucx = ucx}, backend));
  const PeerOptions options{.address = server->address(),
                            .security = security,
                            .ucx = ucx,
                            .streams = static_cast<unsigned>(settings.at("streams"))};
  NPUKIT_ASSIGN(const auto peer, Peer::make(options));

  const auto target = map_filled(settings.at("huge") != 0, 't');
  const std::size_t count = kWorkingSet / block;
  std::vector<std::string> keys(count);
  std::vector<Piece> into(count);
  std::vector<ConstPiece> from(count);
  std::vector<Fetch> fetches(count);
  std::vector<PutItem> puts(count);
  for (std::size_t i = 0; i < count; ++i) {
    keys[i] = std::to_string(i);
    into[i] = {target.get() + i * block, block};
    from[i] = {into[i].data, block};
    fetches[i] = {keys[i], {&into[i], 1}};
    puts[i] = {keys[i], {&from[i], 1}};
  }
  const auto fetch_all = [&] {
    return in_batches(fetches, batch, [&](auto some) { return peer->fetch(some); });
  };
  const auto send_all = [&] {
    return in_batches(puts, batch, [&](auto some) { return peer->send(some); });
  };
  NPUKIT_ASSIGN(const double fetching, median_time(7, fetch_all));
  if (std::memchr(target.get(), 't', count * block) != nullptr) {
    return fail(ErrorCode::Corrupt, "some bytes did not arrive");
  }
  NPUKIT_ASSIGN(const double sending, median_time(3, send_all));

  const Piece page{target.get(), 4 * kKiB};
  const Fetch small{"0", {&page, 1}, ValueOffset{.serial = 1}};
  const std::vector<std::string_view> names(256, "a key of the usual length, which is 48 or so");
  NPUKIT_ASSIGN(const double reading,
                median_time(2001, [&] { return peer->fetch({&small, 1})[0]; }));
  NPUKIT_ASSIGN(const double describing,
                median_time(2001, [&] { return peer->describe(names, Deadline::max()); }));

  const double gigabytes = static_cast<double>(count * block) / 1e9;
  fmt::print("fetch {:.2f} GB/s, send {:.2f} GB/s, fetch 4 KiB {:.1f} us, describe 256 {:.1f} us\n",
             gigabytes / fetching, gigabytes / sending, reading * 1e6, describing * 1e6);
  return {};
}

Result<Settings> parse_settings(std::span<char*> arguments) {
  Settings settings = {{"streams", 4}, {"block", 8 * kMiB}, {"batch", 16},
                       {"huge", 1},    {"ucx", 0},          {"unix", 0}};
  for (const char* argument : arguments) {
    const auto words = split(argument, '=');
    const auto setting = words.size() == 2 ? settings.find(words[0]) : settings.end();
    if (setting == settings.end()) {
      return fail(ErrorCode::InvalidArgument, "unknown setting '{}'", argument);
    }
    NPUKIT_ASSIGN(setting->second, parse_size(words[1]));
  }
  return settings;
}

}  // namespace
}  // namespace npukit::store

int main(int argc, char** argv) {
  using namespace npukit::store;
  const npukit::Status status = parse_settings({argv + 1, argv + argc}).and_then(run);
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
