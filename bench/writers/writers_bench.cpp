// What one writer costs the others. It works on the pool in NPUKIT_POOL, and prints JSON.
//
//   writers_bench hold BYTES BATCH   the time under the writer lock for each key, in a full pool
//   writers_bench die                dies while it has the lock, halfway through an eviction
#include <fmt/core.h>

#include <chrono>
#include <csignal>
#include <random>

#include "../median.h"
#include "npukit/store.h"
#include "store/tiers/pool/index/crash_point.h"

namespace {

using namespace npukit;
using Clock = std::chrono::steady_clock;

constexpr int kBatches = 400;

Clock::duration taken_at;
Clock::duration held;

// Every other step under the lock calls this too, so the figure errs on the high side.
void time_the_lock(const char* step) {
  if (step[0] != 'l' || step[1] != 'o') return;
  if (step[6] == 't') taken_at = Clock::now().time_since_epoch();
  if (step[6] == 'a') held += Clock::now().time_since_epoch() - taken_at;
}

class Worker {
 public:
  Worker(std::size_t bytes, std::size_t batch)
      : store_(Store::open({.lend = 0}).value()),
        bytes_(bytes),
        data_(bytes * batch),
        keys_(batch) {}

  // Saves a batch of new keys, which are as long as a connector's.
  void save() {
    std::vector<ConstPiece> pieces(keys_.size());
    std::vector<PutItem> items(keys_.size());
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      keys_[i] = fmt::format("{:016x}{:016x}", random_(), random_());
      pieces[i] = {&data_[i * bytes_], bytes_};
      items[i] = {keys_[i], {&pieces[i], 1}};
    }
    for (const Status& status : store_.put_batch(items)) {
      if (!status) throw std::runtime_error(status.error().message);
    }
  }
  void fill() {
    while (store_.stats().value().evictions < store_.stats().value().objects / 4 + 1) {
      for (int i = 0; i < 16; ++i) save();
    }
  }

 private:
  Store store_;
  std::size_t bytes_;
  std::vector<std::byte> data_;
  std::vector<std::string> keys_;
  std::mt19937_64 random_{std::random_device{}()};
};

void measure_hold(std::size_t bytes, std::size_t batch) {
  Worker worker(bytes, batch);
  worker.fill();
  store::crash_hook = time_the_lock;
  std::vector<double> passes;
  for (int pass = 0; pass < 5; ++pass) {
    held = {};
    for (int i = 0; i < kBatches; ++i) worker.save();
    passes.push_back(std::chrono::duration<double>(held).count() /
                     static_cast<double>(kBatches * batch));
  }
  fmt::print("{{\"seconds_per_key\": {}}}\n", median(passes));
}

void die_with_the_lock() {
  Worker worker(1, 64);
  store::crash_hook = [](const char* step) {
    if (std::string_view(step) == "retire: key erased") std::raise(SIGKILL);
  };
  worker.fill();
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  try {
    if (words.size() == 3 && words[0] == "hold") {
      measure_hold(std::stoull(words[1]), std::stoull(words[2]));
    } else if (words.size() == 1 && words[0] == "die") {
      die_with_the_lock();
    } else {
      fmt::print(stderr, "usage: writers_bench hold BYTES BATCH | die\n");
      return 2;
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
