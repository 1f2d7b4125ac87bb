// Getting page faults out of the way: they cost more than the copies that they interrupt.
#pragma once

#include <cstddef>
#include <span>
#include <stop_token>

#include "npukit/error.h"

namespace npukit::store {

std::size_t page_size();
// The size of a transparent huge page, to which mappings are aligned.
std::size_t huge_page_size();

// All ranges here start on a page boundary.

// For shared memory that is only partly used. A transparent huge page has 512 MiB where pages have
// 64 KiB, and one byte would commit it. Those of 2 MiB stay allowed. commit_pages undoes this.
void avoid_oversized_pages(std::span<std::byte> memory);

// Backs fresh shared memory with real pages, checking free memory as it goes, so that running
// short is an error here and not a kill later.
Status commit_pages(std::span<std::byte> memory);

// The same for reserved huge pages, which a cgroup can refuse one by one.
Status commit_reserved_pages(std::span<std::byte> memory, std::size_t reserved_page_size);

// Enters pages that exist already in this process's page table.
void map_pages(std::span<std::byte> memory, const std::stop_token& stop = {});

// Best effort; it does nothing before Linux 6.1. Each huge page's range must have been touched.
void promote_to_huge_pages(std::span<std::byte> memory);

}  // namespace npukit::store
