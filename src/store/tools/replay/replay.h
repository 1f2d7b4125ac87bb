// Plays a trace against a private pool, as an inference engine would.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "npukit/store.h"
#include "store/tools/replay/trace.h"

namespace npukit::store {

struct ReplayOptions {
  std::uint64_t blocks = 0;      // The pool holds exactly this many blocks.
  std::uint64_t block_size = 0;  // In bytes.
  std::function<void(std::size_t requests_done)> progress;  // Optional. Called after each request.
  std::optional<std::string> space;                         // It is as in StoreOptions.
};

struct ReplayResult {
  std::uint64_t requests = 0;
  std::uint64_t blocks = 0;          // The sum of the requests' lengths.
  std::uint64_t hit_blocks = 0;      // The leading blocks of each request that were found.
  std::uint64_t corrupt_blocks = 0;  // Blocks that read back wrong.
  std::uint64_t lru_hit_blocks = 0;  // What plain LRU would have found at the same capacity.
  std::uint64_t clairvoyant_hit_blocks = 0;  // No policy could find more.
  double seconds = 0;                        // It leaves out making the pool, and the baselines.
};

// The pool is private, whatever the environment says, and is freed however the process ends.
// Besides the pool it needs a few MiB or one block, and up to 16 bytes for each reference.
Result<ReplayResult> replay(const Trace& trace, const ReplayOptions& options);
// Replays on the caller's pool, which must be empty and have the capacity that the options state.
Result<ReplayResult> replay_on(Store& store, const Trace& trace, const ReplayOptions& options);

}  // namespace npukit::store
