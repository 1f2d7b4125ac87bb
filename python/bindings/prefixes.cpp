// The two loops of a connector's look-up. A long prompt has too many blocks for them to be Python.
// OpenSSL's EVP calls would add half to the time of so short a digest.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

#include <array>
#include <bit>

#include "base/cpu_set.h"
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

// A link of a chain is a digest, and its hex digits are a block's key.
constexpr std::size_t kLinkBytes = SHA256_DIGEST_LENGTH;
using Link = std::array<unsigned char, kLinkBytes>;

// So many keys stay in the cache between being made and being looked up.
constexpr std::size_t kJoinedAtOnce = 128;
// Starting a thread takes as long as looking up a few thousand keys.
constexpr std::size_t kKeysPerThread = 16384;
constexpr std::size_t kMaxThreads = 4;

// Reading an int runs no Python code, so the list cannot change meanwhile.
std::int64_t token_at(const nb::list& tokens, std::size_t index) {
  PyObject* const token = PyList_GET_ITEM(tokens.ptr(), index);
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

template <typename Tokens>
nb::bytes chain_links(const nb::bytes& parent, const Tokens& tokens, std::size_t first,
                      std::size_t count, std::size_t step, std::size_t reach,
                      const nb::bytes& extra) {
  if (parent.size() != kLinkBytes) reject("a link's parent is a SHA-256 digest");
  nb::bytes links = bytes_of_size(count * kLinkBytes);
  std::vector<std::int64_t> words(kLinkBytes / sizeof(std::int64_t) + reach);
  const std::span window = std::span(words).last(reach);
  auto* const message = reinterpret_cast<unsigned char*>(words.data());
  std::memcpy(message, parent.data(), kLinkBytes);
  for (std::size_t link = 0, begin = first; link < count; ++link, begin += step) {
    if (begin > tokens.size() || reach > tokens.size() - begin) reject("there are too few tokens");
    for (std::size_t i = 0; i < reach; ++i) window[i] = token_at(tokens, begin + i);
    SHA256_CTX state;
    SHA256_Init(&state);
    SHA256_Update(&state, message, std::span(words).size_bytes());
    if (link + 1 == count) SHA256_Update(&state, extra.data(), extra.size());
    SHA256_Final(message, &state);
    std::memcpy(PyBytes_AS_STRING(links.ptr()) + link * kLinkBytes, message, kLinkBytes);
  }
  return links;
}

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
    for (const std::string_view suffix : suffixes) one.append(2 * kLinkBytes, '0').append(suffix);
    text_.reserve(most_links * one.size());
    views_.reserve(most_links * each_);
    for (std::size_t link = 0; link < most_links; ++link) {
      const char* start = text_.data() + text_.size();
      text_ += one;
      for (const std::string_view suffix : suffixes) {
        start += views_.emplace_back(start, 2 * kLinkBytes + suffix.size()).size();
      }
    }
  }

  store::Keys of(std::span<const Link> links) {
    auto view = views_.begin();
    for (const Link& link : links) {
      const auto digits = hex_of(link);
      for (std::size_t i = 0; i < each_; ++i, ++view) {
        std::memcpy(&text_[view->data() - text_.data()], digits.data(), digits.size());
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
      "How many links, from the first, are stored under their hex digits with every suffix.");
}

}  // namespace npukit::python
