#include "store/tools/replay/replay.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <limits>
#include <unordered_set>

#include "base/errors.h"
#include "base/size.h"
#include "npukit/store.h"
#include "store/tools/replay/block_contents.h"
#include "store/tools/replay/clairvoyant.h"
#include "store/tools/replay/lru.h"

namespace npukit::store {
namespace {

// A longer prefix is read in several batches.
constexpr std::uint64_t kReadBufferBytes = 2 * kMiB;

// Serves one request at a time, and knows nothing of the next.
class Engine {
 public:
  Engine(Store& store, const ReplayOptions& options)
      : store_(store),
        space_(options.blocks),
        block_size_(options.block_size),
        contents_(block_size_),
        blocks_per_read_(std::max<std::uint64_t>(kReadBufferBytes / block_size_, 1)),
        read_buffer_(blocks_per_read_ * block_size_) {}

  Status serve(std::span<const BlockId> request, ReplayResult& totals) {
    request_ = what_fits(request);
    make_keys();
    NPUKIT_ASSIGN(const std::size_t hits, store_.longest_prefix(keys_));
    totals.hit_blocks += hits;
    // The head is read last, as it is within one batch.
    for (std::size_t end = hits; end != 0;) {
      const std::size_t start = end - std::min(end, blocks_per_read_);
      NPUKIT_ASSIGN(const std::uint64_t corrupt, get_and_check(start, end));
      totals.corrupt_blocks += corrupt;
      end = start;
    }
    // An engine looks again after its prefill, in case another has stored the blocks meanwhile.
    NPUKIT_ASSIGN(const std::size_t stored, store_.longest_prefix(keys_));
    return put_from(stored);
  }

 private:
  // Blocks beyond the pool's capacity can never be hits, and would push out their own prefix.
  [[nodiscard]] std::span<const BlockId> what_fits(std::span<const BlockId> request) const {
    if (request.size() <= space_) return request;
    std::unordered_set<BlockId> distinct;
    const auto first_too_many = std::ranges::find_if(request, [&](BlockId id) {
      distinct.insert(id);
      return distinct.size() > space_;
    });
    return {request.begin(), first_too_many};
  }

  void make_keys() {
    key_text_.resize(request_.size());
    keys_.clear();
    for (std::size_t i = 0; i < request_.size(); ++i) {
      char* const text = key_text_[i].data();
      keys_.emplace_back(text, std::to_chars(text, text + key_text_[i].size(), request_[i]).ptr);
    }
  }

  // Returns how many of the blocks were wrong.
  Result<std::uint64_t> get_and_check(std::size_t start, std::size_t end) {
    const auto buffer = [&](std::size_t i) {
      return std::span(read_buffer_).subspan((i - start) * block_size_, block_size_);
    };
    get_pieces_.resize(end - start);
    gets_.clear();
    for (std::size_t i = start; i < end; ++i) {
      Piece& piece = get_pieces_[i - start];
      piece = {buffer(i).data(), buffer(i).size()};
      // Otherwise a get that wrote nothing could pass with an earlier get's bytes.
      buffer(i).front() = ~buffer(i).front();
      gets_.push_back({.key = keys_[i], .pieces = {&piece, 1}});
    }
    const std::vector<Status> results = store_.get_batch(gets_);
    std::uint64_t corrupt = 0;
    for (std::size_t i = start; i < end; ++i) {
      const Status& result = results[i - start];
      if (!result && result.error().code != ErrorCode::SizeMismatch) return Failure(result.error());
      if (!result || !contents_.matches(request_[i], buffer(i))) ++corrupt;
    }
    return corrupt;
  }

  Status put_from(std::size_t start) {
    const std::size_t count = request_.size() - start;
    if (count == 0) return {};
    const std::size_t pieces_per_block = contents_.pieces_per_block();
    labels_.resize(count);
    put_pieces_.resize(count * pieces_per_block);
    puts_.clear();
    for (std::size_t i = 0; i < count; ++i) {
      const auto pieces = std::span(put_pieces_).subspan(i * pieces_per_block, pieces_per_block);
      labels_[i] = BlockContents::label_of(request_[start + i]);
      contents_.describe(labels_[i], pieces);
      puts_.push_back({.key = keys_[start + i], .pieces = pieces});
    }
    for (const Status& result : store_.put_batch(puts_)) NPUKIT_TRY(result);
    return {};
  }

  Store& store_;
  std::uint64_t space_;
  std::uint64_t block_size_;
  BlockContents contents_;
  std::size_t blocks_per_read_;
  std::vector<std::byte> read_buffer_;

  // These describe the current request. They are kept so that they allocate only when they grow.
  std::span<const BlockId> request_;
  std::vector<std::array<char, std::numeric_limits<BlockId>::digits10 + 1>> key_text_;
  std::vector<std::string_view> keys_;
  std::vector<Piece> get_pieces_;
  std::vector<GetItem> gets_;
  std::vector<std::uint64_t> labels_;
  std::vector<ConstPiece> put_pieces_;
  std::vector<PutItem> puts_;
};

Result<std::uint64_t> pool_bytes(const ReplayOptions& options) {
  if (options.blocks == 0)
    return fail(ErrorCode::InvalidArgument, "a replay needs a capacity of at least one block");
  if (options.block_size == 0)
    return fail(ErrorCode::InvalidArgument, "the block size cannot be 0");
  constexpr auto kMax = std::uint64_t{std::numeric_limits<std::int64_t>::max()};
  if (options.block_size > kMax ||
      round_up(options.block_size, kPoolGranuleBytes) > kMax / options.blocks) {
    return fail(ErrorCode::InvalidArgument, "{} blocks of {} are more than any pool can hold",
                options.blocks, format_size(options.block_size));
  }
  return options.blocks * round_up(options.block_size, kPoolGranuleBytes);
}

}  // namespace

Result<ReplayResult> replay(const Trace& trace, const ReplayOptions& options) {
  NPUKIT_ASSIGN(const std::uint64_t size, pool_bytes(options));
  const std::uint64_t max_objects = options.blocks > kDefaultMaxObjects ? options.blocks : 0;
  NPUKIT_ASSIGN(Store store, Store::open({.size = size,
                                          .private_pool = true,
                                          .max_objects = max_objects,
                                          .space = options.space}));
  return replay_on(store, trace, options);
}

Result<ReplayResult> replay_on(Store& store, const Trace& trace, const ReplayOptions& options) {
  Engine engine(store, options);
  ReplayResult result{.requests = trace.size(), .blocks = trace.references()};
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t i = 0; i < trace.size(); ++i) {
    NPUKIT_TRY(engine.serve(trace[i], result));
    if (options.progress) options.progress(i + 1);
  }
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  result.lru_hit_blocks = lru_hit_blocks(trace, options.blocks);
  result.clairvoyant_hit_blocks = clairvoyant_hit_blocks(trace, options.blocks);
  return result;
}

}  // namespace npukit::store
