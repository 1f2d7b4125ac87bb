// The two loops of a connector's look-up. A long prompt has too many blocks for them to be Python.
// OpenSSL's EVP calls would add half to the time of so short a digest.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <endian.h>
#include <openssl/sha.h>

#include <array>
#include <bit>

#include "base/cpu_set.h"
#include "base/prefetch.h"
#include "base/size.h"
#include "batch.h"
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
constexpr std::size_t kKeysPerThread = 16384;
constexpr std::size_t kMaxThreads = 4;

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
  JoinedKeys(std::size_t most_links, store::Keys suffixes) : each_(suffixes.size()) {
    std::string one;
    for (const std::string_view suffix : suffixes) one.append(kKeyDigits, '0').append(suffix);
    text_.reserve(most_links * one.size());
    views_.reserve(most_links * each_);
    for (std::size_t link = 0; link < most_links; ++link) {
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

// The engine's scheduler stands still meanwhile, so threads share a long hit.
std::size_t count_on_threads(const store::Cache& cache, std::span<const Link> links,
                             store::Keys suffixes) {
  std::size_t threads = std::min(links.size() * suffixes.size() / kKeysPerThread, kMaxThreads);
  if (threads < 2 || count_in_pool(cache, links.subspan(links.size() / 2, 1), suffixes) == 0) {
    return count_in_pool(cache, links, suffixes);
  }
  threads = std::clamp<std::size_t>(allowed_cpus().size(), 1, threads);
  const std::size_t share = links.size() / threads;
  const std::size_t own = links.size() - (threads - 1) * share;
  std::vector<store::BackgroundTask<std::size_t>> others;
  for (std::size_t start = own; start < links.size(); start += share) {
    others.emplace_back(
        [&, start] { return count_in_pool(cache, links.subspan(start, share), suffixes); });
  }
  std::size_t count = count_in_pool(cache, links.first(own), suffixes);
  for (std::size_t i = 0; i < others.size() && count == own + i * share; ++i)
    count += others[i].get();
  return count;
}

Result<std::size_t> count_whole(Store& store, std::span<const Link> links, store::Keys suffixes) {
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(store));
  const std::size_t in_pool = [&] {
    const auto timer = cache->pool.metrics.time(store::Timed::LookUp);
    return count_on_threads(*cache, links, suffixes);
  }();
  cache->look_ups.count(in_pool * suffixes.size(), 0);
  // One suffix bounds the answer, which spares a long miss asking the other tiers for the rest.
  links = links.subspan(in_pool);
  for (const store::Keys some : {suffixes.first(1), suffixes.subspan(1)}) {
    if (links.empty() || some.empty()) break;
    NPUKIT_ASSIGN(const std::size_t keys,
                  store.longest_prefix(JoinedKeys(links.size(), some).of(links)));
    links = links.first(keys / some.size());
  }
  return in_pool + links.size();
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
      "_longest_whole_prefix",
      [](const StoreHandle& self, const nb::bytes& chain, nb::handle suffix_list) {
        const std::span links(static_cast<const Link*>(chain.data()), chain.size() / kLinkBytes);
        const Keys suffixes(suffix_list);
        if (suffixes.size() == 0) reject("a block has at least one part");
        return unwrap(self.call([&](Store& store) { return count_whole(store, links, suffixes); }));
      },
      "links"_a, "suffixes"_a,
      "How many links, from the first, are stored under their keys with every suffix.");
}

}  // namespace npukit::python
