"""The source that the models stand for. They take each ordering from here, and so from the code.

Each passage is a file and statements that must follow one another in it. `<NAME>` stands for an
ordering, and gives it that name in the models. Where the code leaves it out, it is seq_cst.
"""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]

PASSAGES = """
src/store/tiers/pool/index/entry_table.h
    Found match(
    entry.stamp.load(<MATCH_STAMP>);
    words[last].load(
    words[i].load(
    difference == 0 && unchanged(id, stamp)
src/store/tiers/pool/index/entry_table.h
    bool unchanged(
    std::atomic_thread_fence(<UNCHANGED_FENCE>);
    .stamp.load(
src/store/tiers/pool/index/entry_table.cpp
    EntryTable::set_state(
    .in(state)<SET_STATE>);
src/store/tiers/pool/index/entry_table.cpp
    EntryTable::allocate(
    std::atomic_thread_fence(<ALLOCATE_FENCE>);
    key_words(id)[i].store(
    key_words(id)[last].store(
src/store/tiers/pool/index_writer.cpp
    IndexWriter::reserve(
    entries.allocate(
    entry.size.store(
    entry.stamp.store(stamp.in(EntryState::Writing)<RESERVE_STAMP>);
src/store/tiers/pool/index_writer.cpp
    IndexWriter::free_retired(
    count_pins();
    if (is_pinned(id)) continue;
    free(id);
src/store/tiers/pool/index/key_table.h
    bucket_count() const
    added_buckets.load(<BUCKET_COUNT>);
src/store/tiers/pool/index/key_table.h
    Bucket* next(
    bucket.overflow.load(<NEXT_BUCKET>);
src/store/tiers/pool/index/key_table.cpp
    void clear(
    bucket.overflow.store(0<CLEAR_LINK>);
src/store/tiers/pool/index/key_table.cpp
    Found KeyTable::find(
    first = home(key.hash);
    version = first.version.load(<FIND_VERSION>);
    slot = cell.load(<FIND_SLOT>);
    first.version.load(<RECHECK_VERSION>) == version && &home(key.hash) == &first
src/store/tiers/pool/index/key_table.cpp
    void KeyTable::find(
    buckets = bucket_count();
    likely_entry(
    std::atomic_thread_fence(<BATCH_FENCE>);
    if (bucket_count() != buckets)
src/store/tiers/pool/index/key_table.cpp
    KeyTable::erase_if(
    cell.store(0<ERASE_SLOT>);
    previous->overflow.store(bucket->overflow.load(kRelaxed)<UNLINK>);
    first.version.fetch_add(1<RAISE_VERSION>);
    free_overflow(
src/store/tiers/pool/index/key_table.cpp
    KeyTable::add_slot(
    cell.store(slot<ADD_SLOT>);
src/store/tiers/pool/index/key_table.cpp
    KeyTable::split(
    add_slot(
    added_buckets.store(added + 1 - kFirstBuckets<ANNOUNCE_SPLIT>);
    erase_if(source, moves);
src/store/tiers/pool/index/pins.h
    void mark(
    .fetch_or(std::uint64_t{1} << block % 64<MARK_BLOCK>);
src/store/tiers/pool/index/pins.h
    void fence_pins() { std::atomic_thread_fence(<PIN_FENCE>); }
    void fence() const
    table_.mark(block_);
    fence_pins();
src/store/tiers/pool/index/pins.cpp
    PinTable::claim_among(
    owner.compare_exchange_strong(nobody, client<CLAIM_BLOCK>)
    in_use.compare_exchange_strong(count, grown<GROW_PINS>);
src/store/tiers/pool/index/pins.cpp
    PinTable::release(
    count.store(0<EMPTY_BLOCK>);
    mark(block);
    owner.store(0<GIVE_UP_BLOCK>);
src/store/tiers/pool/index/pins.cpp
    PinTable::report_changes(
    std::atomic_thread_fence(<SCAN_FENCE>);
    polled_pin_blocks.load(<PIN_BLOCKS>);
    word.load(<PEEK_MARKS>)
    word.exchange(0<TAKE_MARKS>);
src/store/tiers/pool/index/pins.cpp
    std::uint32_t cells_in_use(
    .count.load(<SCAN_COUNT>)
src/store/tiers/pool/index/pins.cpp
    PinTable::compare(
    cells_in_use(
    .ids[i].load(<SCAN_CELL>)
src/store/tiers/pool/index/pins.cpp
    ScopedPins::add(
    ids[count_++].store(id<ADD_PIN>);
    count.store(count_<COUNT_PIN>);
src/store/tiers/pool/index/pins.cpp
    PinCells::pin(
    count.store(PinTable::kIdsPerBlock<OPEN_CELLS>);
    cell->store(id<PIN_CELL>);
    table_.mark(
src/store/tiers/pool/index/pins.cpp
    PinCells::unpin(
    cell->store(0<UNPIN_CELL>);
src/store/tiers/pool/reading.h
    bool survived(
    .stamp.load(<SURVIVED>) == found.stamp;
src/store/tiers/pool/reading.h
    bool is_still_stored(
    survived(
src/store/tiers/pool/reading.cpp
    void read_step(
    pins.add(
    pins.fence();
    check_pinned(
    plan.run(
src/store/tiers/pool/reading.cpp
    DirectRead::pin(
    pins_.add(
    pins_.fence();
    survived(
src/store/tiers/pool/reading.cpp
    Status read_directly(
    read.pin(
    read.copy_to(
src/store/tiers/pool/reading.cpp
    pin_values(
    pins.add(
    fence_pins();
    survived(
compat/native/gva/known_values.cpp
    cells.pin(
    fence_pins();
    is_still_stored(
compat/native/gva/leasing.cpp
    cells.pin(
    fence_pins();
    is_still_stored(
compat/native/gva/borrowing.cpp
    pins.add(
    pins.fence();
    is_still_stored(
src/store/tiers/pool/writer_lock.cpp
    word.compare_exchange_strong(from, to<TAKE_LOCK>,
src/store/tiers/pool/writer_lock.cpp
    Status lock_writers(
    if (seen == 0 || !attachment.is_alive(owner)) {
    if (!try_replace(word, seen, mine)) continue;
    if (seen != 0) header.needs_recovery.store(1
src/store/tiers/pool/writer_lock.cpp
    writer_lock.exchange(0<UNLOCK>)
src/store/tiers/pool/memory/attachment.cpp
    client_generations[slot].store(generation<NEXT_GENERATION>);
src/store/tiers/pool/memory/attachment.cpp
    Attachment::is_alive(
    client_generations[slot].load(<READ_GENERATION>) ==
    is_current() && file_.slot_is_taken(slot) && is_current()
src/store/tiers/pool/index/control_block.h
    end() const { return end_.load(<RING_END>); }
    .store(record[i]<WRITE_RING>);
    end_.store(at + 1<ADVANCE_END>);
    [i].load(<READ_RING>);
    if (end() - at >= kRecords) return false;
    visit(record);
src/store/tiers/pool/agent_config.cpp
    Status write_agent_config(
    config_version.store(writing,
    std::atomic_thread_fence(<WRITE_CONFIG_FENCE>);
    control.config[i].store(
    config_bytes.store(
    config_version.store(writing + 1<WRITE_CONFIG_VERSION>);
src/store/tiers/pool/agent_config.cpp
    read_agent_config(
    config_bytes.load(
    control.config[i].load(
    std::atomic_thread_fence(<READ_CONFIG_FENCE>);
    config_version.load(kRelaxed) != version
src/store/tiers/pool/agent_link.cpp
    version = control_.config_version.load(<READ_CONFIG_VERSION>);
    read_agent_config(control_, version)
"""

SPELLINGS = {
    "": "SEQ_CST",
    "kRelaxed": "RELAXED",
    "kAcquire": "ACQUIRE",
    "kRelease": "RELEASE",
    **{
        f"std::memory_order_{name}": name.upper()
        for name in ("relaxed", "acquire", "release", "acq_rel", "seq_cst")
    },
}


def pattern_for(statement):
    text = re.escape("".join(statement.split()))
    return re.sub(r"<([A-Z_]+)>", rf",?(?P<\1>{'|'.join(SPELLINGS)})", text)


def code_of(path):
    """Without comments or spaces. `@` marks the end of each function or class in a namespace."""
    text = re.sub(r"^}", "}@", re.sub(r"//.*", "", path.read_text()), flags=re.MULTILINE)
    return "".join(text.split())


def orderings(root=ROOT):
    """Each site's ordering in the source. It fails where a passage has changed."""
    found = {}
    for passage in re.split(r"\n(?=\S)", PASSAGES.strip()):
        file, *statements = passage.splitlines()
        match = re.search("[^@]*?".join(map(pattern_for, statements)), code_of(root / file))
        if not match:
            raise LookupError(f"tests/ordering no longer models {passage}")
        found |= {site: SPELLINGS[text] for site, text in match.groupdict().items()}
    return found


if __name__ == "__main__":
    for site, order in orderings().items():
        print(site, order)
