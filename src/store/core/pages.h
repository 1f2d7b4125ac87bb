// These calls fault pages in early, since faults cost more than the copies that they interrupt.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "npukit/error.h"

namespace npukit::store {

std::size_t page_size();
// Mappings are aligned to the size of a transparent huge page.
std::size_t huge_page_size();

// All ranges here start on a page boundary.

// Use it on shared memory that is only partly used. A transparent huge page has 512 MiB where pages
// have 64 KiB, and one byte would commit it. Those of 2 MiB stay allowed. commit_pages undoes this.
void avoid_oversized_pages(std::span<std::byte> memory);

// Backs fresh shared memory with real pages, checking free memory as it goes, so that running
// short is an error here and not a kill later.
Status commit_pages(std::span<std::byte> memory);

// Does the same for reserved huge pages, which a cgroup can refuse one by one.
Status commit_reserved_pages(std::span<std::byte> memory, std::size_t reserved_page_size);

// Gives shared memory back to the host, whoever has it mapped. A later touch would take it again.
Status release_pages(std::span<std::byte> memory);

// Enters pages that exist already in this process's page table. It goes in steps, while `is_wanted`
// accepts the next one. Returns the last step that it began.
std::span<std::byte> map_pages(std::span<std::byte> memory,
                               const std::function<bool(std::span<std::byte>)>& is_wanted);

// It does nothing before Linux 6.1. Each huge page's range must have been touched.
void promote_to_huge_pages(std::span<std::byte> memory);

}  // namespace npukit::store
