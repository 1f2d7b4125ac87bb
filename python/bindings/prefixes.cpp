// The two loops of a connector's look-up. A long prompt has too many blocks for them to be Python.
// OpenSSL's EVP calls would add half to the time of so short a digest.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <endian.h>
#include <openssl/sha.h>

#include <array>
#include <bit>
#include <deque>
#include <mutex>

#include "base/cpu_set.h"
#include "base/prefetch.h"
#include "base/size.h"
#include "batch.h"
#include "calls.h"
#include "keys.h"
#include "store/access.h"
#include "store/cache/cache.h"
#include "store/core/fan_out.h"
#include "store/tiers/pool/reading.h"
#include "store_handle.h"
#include "values.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

static_assert(std::endian::native == std::endian::little,
              "tokens are hashed as they lie in memory");

// A link of a chain is a digest, and its first hex digits are a block's key. With a suffix of 16
// bytes, that fills one cache line of the pool's index.
constexpr std::size_t kLinkBytes = SHA256_DIGEST_LENGTH;
constexpr std::size_t kKeyDigits = 48;
using Link = std::array<unsigned char, kLinkBytes>;

// So many keys stay in the cache between being made and being looked up.
constexpr std::size_t kJoinedAtOnce = 128;
// Starting a thread takes as long as looking up a few thousand keys.
constexpr std::size_t kKeysPerThread = 4096;
constexpr std::size_t kMaxThreads = 4;
constexpr std::size_t kKeysPerTurn = 2048;

// Reading an int runs no Python code, so the list cannot change meanwhile.
std::int64_t token_at(const nb::list& tokens, std::size_t index) {
  constexpr std::size_t kLookAhead = 64;
  const std::size_t last = PyList_GET_SIZE(tokens.ptr()) - 1;
  prefetch_line(PyList_GET_ITEM(tokens.ptr(), std::min(index + kLookAhead, last)));
  PyObject* const token = PyList_GET_ITEM(tokens.ptr(), index);
  if (PyLong_CheckExact(token)) [[likely]] {
    const auto* const number = reinterpret_cast<PyLongObject*>(token);
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact(number) != 0) return PyUnstable_Long_CompactValue(number);
#else
    if (Py_SIZE(token) == 1) return number->ob_digit[0];
#endif
  }
  if (!PyLong_Check(token)) {
    throw nb::type_error(fmt::format("a token is an int, not {}", Py_TYPE(token)->tp_name).c_str());
  }
  const std::int64_t value = PyLong_AsLongLong(token);
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

// vLLM keeps a request's tokens in such an array.
using TokenArray = nb::ndarray<const std::int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

std::int64_t token_at(const TokenArray& tokens, std::size_t index) { return tokens.data()[index]; }

// Gives the SHA-256 of the first `size` bytes, and overwrites up to two blocks after them. Padding
// them in place takes a fraction of the time of OpenSSL's own last step.
Link digest_in_place(std::span<unsigned char> buffer, std::size_t size) {
  const std::size_t padded = round_up(size + 1 + sizeof(std::uint64_t), SHA256_CBLOCK);
  const std::uint64_t bits = htobe64(8 * size);
  buffer[size] = 0x80;
  std::memset(&buffer[size + 1], 0, padded - size - 1);
  std::memcpy(&buffer[padded - sizeof bits], &bits, sizeof bits);
  SHA256_CTX state;
  SHA256_Init(&state);
  SHA256_Update(&state, buffer.data(), padded);
  std::array<std::uint32_t, kLinkBytes / 4> words{};
  std::ranges::transform(state.h, words.begin(), [](std::uint32_t word) { return htobe32(word); });
  return std::bit_cast<Link>(words);
}

// Writes each token as a `Word`, after a byte with that size. Returns the end, or null if one is
// too large.
template <typename Word, typename Tokens>
unsigned char* write_tokens(const Tokens& tokens, std::size_t begin, std::size_t count,
                            unsigned char* to) {
  *to++ = sizeof(Word);
  for (std::size_t i = begin; i < begin + count; ++i, to += sizeof(Word)) {
    const std::int64_t token = token_at(tokens, i);
    const auto word = static_cast<Word>(token);
    if (word != token) return nullptr;
    std::memcpy(to, &word, sizeof word);
  }
  return to;
}

template <typename Tokens>
nb::bytes chain_links(const nb::bytes& parent, const Tokens& tokens, std::size_t first,
                      std::size_t count, std::size_t step, std::size_t reach,
                      const nb::bytes& extra) {
  if (parent.size() != kLinkBytes) reject("a link's parent is a SHA-256 digest");
  nb::bytes links = bytes_of_size(count * kLinkBytes);
  std::vector<unsigned char> message(kLinkBytes + 1 + reach * sizeof(std::int64_t) + extra.size() +
                                     std::size_t{2} * SHA256_CBLOCK);
  std::memcpy(message.data(), parent.data(), kLinkBytes);
  for (std::size_t link = 0, begin = first; link < count; ++link, begin += step) {
    if (begin > tokens.size() || reach > tokens.size() - begin) reject("there are too few tokens");
    unsigned char* end = write_tokens<std::int32_t>(tokens, begin, reach, &message[kLinkBytes]);
    if (end == nullptr)
      end = write_tokens<std::int64_t>(tokens, begin, reach, &message[kLinkBytes]);
    if (link + 1 == count) end = std::copy_n(extra.c_str(), extra.size(), end);
    const Link digest = digest_in_place(message, end - message.data());
    std::memcpy(message.data(), digest.data(), kLinkBytes);
    std::memcpy(PyBytes_AS_STRING(links.ptr()) + link * kLinkBytes, digest.data(), kLinkBytes);
  }
  return links;
}

// It converts the whole link, which the compiler does in a few vector instructions.
std::array<char, 2 * kLinkBytes> hex_of(const Link& link) {
  const auto digit = [](int nibble) {
    return static_cast<char>(nibble + (nibble < 10 ? '0' : 'a' - 10));
  };
  std::array<char, 2 * kLinkBytes> digits;
  for (std::size_t i = 0; i < kLinkBytes; ++i) {
    digits[2 * i] = digit(link[i] >> 4);
    digits[2 * i + 1] = digit(link[i] & 15);
  }
  return digits;
}

// Holds each link's key with each suffix, in that order.
class JoinedKeys {
 public:
  JoinedKeys(std::size_t max_links, store::Keys suffixes) : each_(suffixes.size()) {
    std::string one;
    for (const std::string_view suffix : suffixes) one.append(kKeyDigits, '0').append(suffix);
    text_.reserve(max_links * one.size());
    views_.reserve(max_links * each_);
    for (std::size_t link = 0; link < max_links; ++link) {
      const char* start = text_.data() + text_.size();
      text_ += one;
      for (const std::string_view suffix : suffixes) {
        start += views_.emplace_back(start, kKeyDigits + suffix.size()).size();
      }
    }
  }

  store::Keys of(std::span<const Link> links) {
    auto view = views_.begin();
    for (const Link& link : links) {
      const auto digits = hex_of(link);
      for (std::size_t i = 0; i < each_; ++i, ++view) {
        std::memcpy(&text_[view->data() - text_.data()], digits.data(), kKeyDigits);
      }
    }
    return {views_.begin(), view};
  }

 private:
  std::size_t each_;
  std::string text_;
  std::vector<std::string_view> views_;
};

// Returns how many links, from the first, are in the pool's memory with every suffix.
std::size_t count_in_pool(const store::Cache& cache, std::span<const Link> links,
                          store::Keys suffixes) {
  const std::size_t step = std::min(kJoinedAtOnce / suffixes.size() + 1, links.size());
  JoinedKeys joined(step, suffixes);
  for (std::size_t done = 0; done < links.size(); done += step) {
    const auto some = links.subspan(done, std::min(step, links.size() - done));
    const auto found = store::find_all(cache.pool, cache.space, joined.of(some));
    const auto miss = std::ranges::find_if(found, [](store::Found one) { return !one; });
    if (miss != found.end()) return done + (miss - found.begin()) / suffixes.size();
  }
  return links.size();
}

// Does the same for links that come in parts. The engine's scheduler stands still meanwhile, so in
// a long hit other threads look up the earlier parts while the caller makes the later ones.
class PrefixSearch {
 public:
  PrefixSearch(const store::Cache& cache, store::Keys suffixes)
      : cache_(cache), suffixes_(suffixes) {}

  // The links must outlast this object.
  void add(std::span<const Link> links) {
    if (links.empty()) return;
    std::unique_lock lock(mutex_);
    const std::size_t step = kKeysPerTurn / suffixes_.size() + 1;
    for (std::size_t at = 0; at < links.size(); at += step) {
      turns_.push_back({added_ + at, links.subspan(at, std::min(step, links.size() - at))});
    }
    added_ += links.size();
    const std::size_t waiting = (added_ - turns_.front().first) * suffixes_.size();
    lock.unlock();
    const std::size_t wanted = std::min(waiting / kKeysPerThread, kMaxThreads - 1);
    if (wanted <= helpers_.size() || count_in_pool(cache_, links.last(1), suffixes_) == 0) return;
    if (cpus_ == 0) cpus_ = allowed_cpus().size();
    while (helpers_.size() < wanted && helpers_.size() + 1 < cpus_) {
      helpers_.emplace_back([this] { take_turns(); });
    }
  }

  std::size_t finish() {
    take_turns();
    for (store::BackgroundTask<void>& helper : helpers_) helper.get();
    return std::min(first_miss_, added_);
  }

  [[nodiscard]] std::size_t added() const { return added_; }

 private:
  struct Turn {
    std::size_t first;
    std::span<const Link> links;
  };

  // It ends as soon as it has caught up.
  void take_turns() {
    std::unique_lock lock(mutex_);
    while (!turns_.empty() && turns_.front().first < first_miss_) {
      const Turn turn = turns_.front();
      turns_.pop_front();
      lock.unlock();
      const std::size_t count = count_in_pool(cache_, turn.links, suffixes_);
      lock.lock();
      if (count < turn.links.size()) first_miss_ = std::min(first_miss_, turn.first + count);
    }
  }

  const store::Cache& cache_;
  store::Keys suffixes_;
  std::size_t added_ = 0;
  std::size_t cpus_ = 0;
  std::mutex mutex_;
  std::deque<Turn> turns_;
  std::size_t first_miss_ = SIZE_MAX;
  std::vector<store::BackgroundTask<void>> helpers_;  // They end before the rest goes.
};

std::span<const Link> links_in(const nb::bytes& part) {
  return {static_cast<const Link*>(part.data()), part.size() / kLinkBytes};
}

// Asks every tier for the links that follow those in the pool.
Result<std::size_t> count_in_tiers(Store& store, std::span<const Link> links,
                                   store::Keys suffixes) {
  // One suffix bounds the answer, which spares a long miss asking the other tiers for the rest.
  for (const store::Keys some : {suffixes.first(1), suffixes.subspan(1)}) {
    if (links.empty() || some.empty()) break;
    NPUKIT_ASSIGN(const std::size_t keys,
                  store.longest_prefix(JoinedKeys(links.size(), some).of(links)));
    links = links.first(keys / some.size());
  }
  return links.size();
}

std::size_t longest_whole_prefix(const StoreHandle& self, nb::handle chain,
                                 nb::handle suffix_list) {
  const Keys suffixes(suffix_list);
  if (suffixes.size() == 0) reject("a block has at least one part");
  // Another thread may close the store while Python makes the links.
  std::shared_ptr<Store> held = self.shared();
  store::Cache* const cache = unwrap(store::Access::cache(*held));
  std::vector<nb::bytes> parts;
  std::vector<std::span<const Link>> runs;
  PrefixSearch search(*cache, suffixes);
  const auto add = [&](nb::handle part) {
    if (!PyBytes_Check(part.ptr())) throw nb::type_error("links are bytes");
    search.add(runs.emplace_back(links_in(parts.emplace_back(nb::borrow<nb::bytes>(part)))));
  };
  if (PyIter_Check(chain.ptr()) == 0) {
    add(chain);
  } else {
    while (PyObject* const part = unless_exiting([chain] { return PyIter_Next(chain.ptr()); })) {
      add(nb::steal(part));
    }
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }

  return unwrap(self.call([&](Store& store) -> Result<std::size_t> {
    const std::size_t in_pool = [&] {
      const auto timer = cache->pool.metrics.time(store::Timed::LookUp);
      return search.finish();
    }();
    held.reset();  // If this is the last use, the store then ends without the GIL.
    cache->look_ups.count(in_pool * suffixes.size(), 0);
    if (in_pool == search.added()) return in_pool;
    std::vector<Link> links;
    links.reserve(search.added());
    for (const auto run : runs) links.insert(links.end(), run.begin(), run.end());
    NPUKIT_ASSIGN(const std::size_t more,
                  count_in_tiers(store, std::span(links).subspan(in_pool), suffixes));
    return in_pool + more;
  }));
}

}  // namespace

void bind_prefixes(nb::module_& module, nb::class_<StoreHandle>& type) {
  const auto bind_chain = [&](auto function) {
    module.def(
        "chain_links", function, "parent"_a, "tokens"_a.noconvert(), "first"_a, "count"_a, "step"_a,
        "reach"_a, "extra"_a,
        "Each link is the SHA-256 of the one before and of `reach` tokens, which begin `step` "
        "after those of the one before. The last also covers `extra`.");
  };
  bind_chain(chain_links<nb::list>);
  bind_chain(chain_links<TokenArray>);
  type.def(
      "_longest_whole_prefix", longest_whole_prefix, "links"_a, "suffixes"_a,
      "How many links, from the first, are stored under their keys with every suffix. An iterator "
      "can give them in parts, which are looked up while it makes the next.");
}

}  // namespace npukit::python
