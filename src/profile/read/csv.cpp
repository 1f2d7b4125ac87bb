#include "profile/read/csv.h"

#include <algorithm>

#include "base/errors.h"
#include "profile/read/byte_mask.h"

namespace npukit::profile {
namespace {

constexpr std::size_t kFirstBufferBytes = 256 * kKiB;
// Later reads are smaller, so that they push less out of the processor's caches.
constexpr std::size_t kReadBytes = 64 * kKiB;

// Bit i is the parity of bits 0 to i: given the quotes, that marks what is between them. Arm does
// each step in one instruction.
std::uint64_t running_parity(PlainBlock /*kind*/, std::uint64_t bits) {
  for (int shift = 1; shift < 64; shift *= 2) bits ^= bits << shift;
  return bits;
}

#if defined(__x86_64__)
[[gnu::target("pclmul")]] std::uint64_t running_parity(Avx2Block /*kind*/, std::uint64_t bits) {
  const __m128i factor = _mm_cvtsi64_si128(static_cast<std::int64_t>(bits));
  return _mm_cvtsi128_si64(_mm_clmulepi64_si128(factor, _mm_set1_epi8(-1), 0));
}

// As Avx2Block::run(), with carry-less multiplication too.
template <typename Work>
[[gnu::target("avx2,bmi,popcnt,pclmul"), gnu::flatten]] bool run_wide(Work work) {
  return work();
}
#endif

}  // namespace

CsvReader::CsvReader(TextReader input)
    : input_(std::move(input)), buffer_(kFirstBufferBytes + kBlockBytes) {}

Result<CsvReader> CsvReader::open(const File& file) {
  NPUKIT_ASSIGN(TextReader input, open_text(file));
  CsvReader reader(std::move(input));
  NPUKIT_TRY(reader.refill());
  return reader;
}

void CsvReader::configure(char separator, std::size_t cells) {
  separator_ = separator;
  cell_starts_.resize(cells + 1);
  unescaped_.resize(cells);
}

Status CsvReader::refill() {
  const std::size_t kept = size_ - next_;
  if (kept >= kMaxRowBytes) {
    return fail(ErrorCode::Corrupt, "{}, line {}: the row is over {}; is a quote left open?",
                input_.name(), line_ + 1, format_size(kMaxRowBytes));
  }
  std::memmove(buffer_.data(), &buffer_[next_], kept);
  if (kept > buffer_.size() / 2) buffer_.resize(2 * buffer_.size());
  const std::size_t space = buffer_.size() - kBlockBytes - kept;
  const bool takes_all = size_ == 0 || kept >= kReadBytes;  // A long row is scanned anew each time.
  NPUKIT_ASSIGN(const std::size_t count,
                input_.read({&buffer_[kept], takes_all ? space : kReadBytes}));
  next_ = 0;
  size_ = kept + count;
  std::memset(&buffer_[size_], 0, kBlockBytes);
  return {};
}

void CsvReader::end_row_at(std::size_t end) {
  row_ = next_;
  row_end_ = end;
  next_ = std::min(size_, end + (buffer_[end] == '\r' && buffer_[end + 1] == '\n' ? 2 : 1));
  ++line_;
}

void CsvReader::skip_line() {
  end_row_at(next_ + std::min(ahead().find_first_of("\r\n"), ahead().size()));
}

template <typename Block>
bool CsvReader::scan_row_by() {
  // In locals, since a store to `starts` might change the members, for all that the compiler knows.
  const char* const text = buffer_.data();
  const char separator = separator_;
  const std::size_t wanted = cell_starts_.size();
  std::size_t* const starts = cell_starts_.data();
  starts[0] = next_;
  std::size_t cells = 1;
  std::size_t end = size_;
  std::uint64_t quoted = 0;
  for (std::size_t at = next_; at < end; at += kBlockBytes) {
    const Block block{text + at};
    quoted = running_parity(block, block.mask_of('"')) ^ (0 - (quoted >> 63));
    std::uint64_t separators = block.mask_of(separator) & ~quoted;
    if (const auto line_ends = block.mask_of('\n', '\r') & ~quoted) {
      end = at + std::countr_zero(line_ends);
      separators &= line_ends ^ (line_ends - 1);
    }
    for (; separators != 0 && cells < wanted; separators &= separators - 1) {
      starts[cells++] = at + std::countr_zero(separators) + 1;
    }
    cells += count_bits(separators);
  }
  // The last byte may be half of a CRLF.
  if (end + 1 >= size_ && !input_.at_end()) return false;
  if (cells < wanted) starts[cells] = end + 1;
  cell_count_ = cells;
  in_quotes_ = end == size_ && (quoted >> 63) != 0;
  end_row_at(end);
  return true;
}

bool CsvReader::scan_row() {
#if defined(__x86_64__)
  if (Avx2Block::is_supported() && __builtin_cpu_supports("pclmul")) {
    return run_wide([this] { return scan_row_by<Avx2Block>(); });
  }
#endif
  return scan_row_by<PlainBlock>();
}

Result<bool> CsvReader::next_row() {
  while (next_ < size_ || !input_.at_end()) {
    if (scan_row()) return true;
    NPUKIT_TRY(refill());
  }
  return false;
}

void CsvReader::preview(const std::function<void()>& visit) {
  const std::size_t next = next_;
  const std::size_t line = line_;
  while (next_row_in_memory()) visit();
  next_ = next;
  line_ = line;
}

std::string_view CsvReader::unquoted(std::string_view text, std::size_t index) {
  if (text.size() < 2 || text.back() != '"') return text;
  text = without_space(text.substr(1, text.size() - 2));
  if (text.find('"') == std::string_view::npos) return text;
  std::string& plain = unescaped_[index];
  plain.clear();
  for (std::size_t i = 0; i < text.size(); i += text[i] == '"' ? 2 : 1) plain += text[i];
  return plain;
}

}  // namespace npukit::profile
