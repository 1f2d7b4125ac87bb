// Reads from the disk tier into shared memory, in rounds that alternate with fio on the same
// folder. fio's block is one value, and its depth is one batch.
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <random>
#include <sstream>

#include "../median.h"
#include "base/process.h"
#include "store/tiers/disk/backend/disk_backend.h"

namespace {

using namespace npukit;
using namespace npukit::store;
using Clock = std::chrono::steady_clock;

constexpr std::uint64_t kMemoryBytes = 128 * kMiB;
constexpr std::uint64_t kDataBytes = 256 * kMiB;
constexpr int kRounds = 5;

template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Values take turns in one shared mapping. The benchmark is done with each before it is reused.
class Ring final : public Backend {
 public:
  Ring()
      : arena_(static_cast<char*>(mmap(nullptr, kMemoryBytes, PROT_READ | PROT_WRITE,
                                       MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)),
               [](char* arena) { munmap(arena, kMemoryBytes); }) {
    std::mt19937_64 random(1);
    std::generate_n(reinterpret_cast<std::uint64_t*>(arena_.get()), kMemoryBytes / 8, random);
  }

  std::vector<std::optional<CopyInfo>> describe(Keys keys) override {
    std::vector<std::optional<CopyInfo>> infos;
    for (const auto& held : hold(keys, Purpose::Internal)) {
      infos.push_back(
          held ? std::optional(CopyInfo{held->size, held->serial, TierKind::Memory, held->put_at})
               : std::nullopt);
    }
    return infos;
  }
  std::vector<std::optional<Held>> hold(Keys keys, Purpose /*purpose*/) override {
    const std::scoped_lock lock(mutex_);
    std::vector<std::optional<Held>> held;
    for (const std::string_view key : keys) {
      const auto found = values_.find(key);
      held.push_back(found == values_.end() ? std::nullopt : std::optional(found->second));
    }
    return held;
  }
  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t> sizes) override {
    std::vector<Result<Incoming>> reservations;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (next_ + sizes[i] > kMemoryBytes) next_ = 0;
      reservations.emplace_back(
          Incoming{std::make_shared<std::string>(keys[i]), {{arena_.get() + next_, sizes[i]}}});
      next_ += round_up(sizes[i], kPoolGranuleBytes);
    }
    return reservations;
  }
  std::vector<Status> commit(std::span<const Incoming> values) override {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, pieces, put_at] : values) {
      values_[*std::static_pointer_cast<std::string>(key)] = {
          arena_,
          {{pieces[0].data, pieces[0].size}},
          pieces[0].size,
          ++serial_,
          put_at != 0 ? put_at : store::Clock::wall_time()};
    }
    return std::vector<Status>(values.size());
  }
  // The benchmark moves each batch out whole.
  std::vector<Status> remove(Removals removals, RemovalScope /*scope*/) override {
    const std::scoped_lock lock(mutex_);
    values_.clear();
    return std::vector<Status>(removals.size());
  }
  std::vector<Status> act(Action /*action*/, Keys /*keys*/) override { return {Status()}; }
  [[nodiscard]] std::uint64_t capacity() const override { return kMemoryBytes; }

 private:
  std::shared_ptr<char> arena_;
  std::uint64_t next_ = 0;
  std::uint64_t serial_ = 0;
  std::mutex mutex_;
  std::map<std::string, Held, std::less<>> values_;
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Bytes per second. Huge pages for its buffers make fio several times faster on some virtual disks.
double run_fio(const std::string& folder, std::uint64_t block, std::size_t depth, bool huge_pages) {
  const Captured fio = must(run_captured(
      {{"fio", "--name=fio", "--directory=" + folder, "--rw=read", "--direct=1",
        "--ioengine=libaio", "--minimal", fmt::format("--size={}", kDataBytes),
        fmt::format("--bs={}", round_up(block, 4 * kKiB)), fmt::format("--iodepth={}", depth)},
       {{"GLIBC_TUNABLES", fmt::format("glibc.malloc.hugetlb={:d}", huge_pages)}}},
      std::chrono::minutes(5)));
  if (fio.status != 0) throw std::runtime_error("fio failed: " + fio.errors);
  std::istringstream fields(fio.output);
  std::string kib_per_second;
  for (int i = 0; i < 7; ++i) std::getline(fields, kib_per_second, ';');
  return std::stod(kib_per_second) * kKiB;
}

void measure(const std::string& folder, std::uint64_t size, std::span<const std::size_t> batches) {
  Ring memory;
  auto tier = must(DiskBackend::open({folder, 8 * kDataBytes}, memory));
  must(tier->forget({{Removal::of_everything(store::Clock::wall_time())}}));
  std::vector<std::string> names(kDataBytes / size);
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("block-{}", i);
  const std::vector<std::string_view> keys(names.begin(), names.end());
  // Bytes per second.
  const auto in_batches = [&](std::size_t batch, const auto& body) {
    const auto start = Clock::now();
    for (std::size_t i = 0; i < keys.size(); i += batch) {
      body(Keys(keys).subspan(i, std::min(batch, keys.size() - i)));
    }
    return static_cast<double>(keys.size() * size) / seconds_since(start);
  };

  const double written = in_batches(kMemoryBytes / 2 / size, [&](Keys batch) {
    std::vector<Incoming> values;
    for (auto& space : memory.reserve(batch, std::vector(batch.size(), size)))
      values.push_back(*space);
    memory.commit(values);
    for (const Status& status : tier->act(Action::Evict, batch)) must(status);
  });
  tier.reset();
  const auto closed = Clock::now();
  tier = must(DiskBackend::open({folder, 8 * kDataBytes}, memory));
  fmt::print("{} values of {} bytes: evicted at {:.2f} GB/s, reopened in {:.1f} ms\n", keys.size(),
             size, written / 1e9, seconds_since(closed) * 1e3);

  std::vector<char> client(size);
  for (const std::size_t batch : batches) {
    const auto prefetch = [&](Keys some) {
      for (const Status& status : tier->act(Action::Prefetch, some)) must(status);
      memory.remove({}, RemovalScope::Memory);
    };
    const auto get = [&](Keys some) {
      for (const auto& held : tier->hold(some, Purpose::Read)) {
        std::memcpy(client.data(), held.value().pieces[0].data, size);
      }
      memory.remove({}, RemovalScope::Memory);
    };
    std::array<std::vector<double>, 4> speeds;
    for (int round = 0; round < kRounds; ++round) {
      speeds[0].push_back(run_fio(folder, size, batch, false));
      speeds[1].push_back(run_fio(folder, size, batch, true));
      speeds[2].push_back(in_batches(batch, prefetch));
      speeds[3].push_back(in_batches(batch, get));
    }
    fmt::print(
        "  batches of {:2}, GB/s: fio {:.2f}, fio with huge pages {:.2f}, prefetch {:.2f}, hold "
        "and copy {:.2f}\n",
        batch, median(speeds[0]) / 1e9, median(speeds[1]) / 1e9, median(speeds[2]) / 1e9,
        median(speeds[3]) / 1e9);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    fmt::print(stderr, "usage: disk_bench FOLDER\n");
    return 2;
  }
  std::string folder = std::string(argv[1]) + "/disk-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    std::perror(argv[1]);
    return 1;
  }
  int status = 0;
  try {
    measure(folder, 8 * kMiB, std::array<std::size_t, 2>{1, 8});
    measure(folder, kMiB, std::array<std::size_t, 2>{1, 32});
    measure(folder, 64 * kKiB, std::array<std::size_t, 1>{32});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    status = 1;
  }
  std::filesystem::remove_all(folder);
  return status;
}
