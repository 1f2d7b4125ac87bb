// A short cut through the usual lines of a trace, over which a general JSON parser is slow.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace npukit::store {

// True, with the ids, for a flat JSON object of whole numbers and one "hash_ids" list of them.
// False says nothing of the line: it is then for the JSON parser to read or refuse.
bool read_plain_request(std::string_view line, std::vector<std::uint64_t>& ids);

}  // namespace npukit::store
