// Seeded traces. Each call appends one phase, whose blocks are all new.
#pragma once

#include <cstddef>
#include <random>
#include <vector>

#include "eviction/model_pool.h"
#include "store/tools/replay/trace.h"

namespace npukit::test {

class Workload {
 public:
  // Questions, never repeated, about documents of which a few are popular.
  Workload& documents(std::size_t requests);
  // Conversations that repeat their history, and end with a chance of one in `turns`.
  Workload& chat(std::size_t requests, std::size_t at_once, std::size_t turns,
                 std::size_t system_prompt = 0);
  // Long sessions that now and then change between a quick pace and one `slowdown` times slower.
  Workload& agents(std::size_t requests, std::size_t at_once, std::size_t blocks, double slowdown);
  // Prompts of 8 blocks, each repeated once, `gap` prompts later.
  Workload& used_twice(std::size_t prompts, std::size_t gap);
  // Prompts of 8 blocks, in the same order in each lap. One lap is a scan.
  Workload& loop(std::size_t prompts, std::size_t laps);
  // Prompts of `fewest` to `most` blocks, read forwards and backwards in turn.
  Workload& sweeps(std::size_t prompts, std::size_t fewest, std::size_t most, std::size_t laps);
  // Batches of unrelated keys, of which a few are popular.
  Workload& popular_keys(std::size_t requests, std::size_t batch);

  [[nodiscard]] const store::Trace& trace() const { return trace_; }
  // Serves every request, and returns the percentage of blocks that were hits.
  double play(ModelPool& pool) const;

 private:
  std::vector<Key> extended(std::vector<Key> prefix, std::size_t blocks);
  std::size_t below(std::size_t limit) { return random_() % limit; }
  // Zipf's law, roughly.
  std::size_t popular_below(std::size_t limit);

  std::mt19937 random_{1};
  Key next_key_ = 0;
  store::Trace trace_;
};

double percent_of(const store::Trace& trace, std::uint64_t hits);

}  // namespace npukit::test
