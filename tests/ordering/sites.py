"""The source that the models stand for. They take each ordering from here, and so from the code.

Each passage is a file and statements that must follow one another in it. `<NAME>` stands for an
ordering, and gives it that name in the models. Where the code leaves it out, it is seq_cst.
"""

import re
from pathlib import Path

STORE = Path(__file__).parents[2] / "src/store"

PASSAGES = """
pool/entry_table.h
    Found match(
    entry.stamp.load(<MATCH_STAMP>);
    words[last].load(
    words[i].load(
    difference == 0 && unchanged(id, stamp)
pool/entry_table.h
    bool unchanged(
    std::atomic_thread_fence(<UNCHANGED_FENCE>);
    .stamp.load(
pool/entry_table.cpp
    EntryTable::set_state(
    .in(state)<SET_STATE>);
pool/entry_table.cpp
    EntryTable::allocate(
    std::atomic_thread_fence(<ALLOCATE_FENCE>);
    key_words(id)[i].store(
    key_words(id)[last].store(
pool/writer.cpp
    Writer::reserve(
    entries.allocate(
    entry.size.store(
    entry.stamp.store(stamp.in(EntryState::Writing)<RESERVE_STAMP>);
pool/writer.cpp
    Writer::free_retired(
    pins.scan();
    if (pinned.contains(id)) continue;
    free(id);
pool/key_table.h
    bucket_count() const
    added_buckets.load(<BUCKET_COUNT>);
pool/key_table.h
    Bucket* next(
    bucket.overflow.load(<NEXT_BUCKET>);
pool/key_table.cpp
    void clear(
    bucket.overflow.store(0<CLEAR_LINK>);
pool/key_table.cpp
    Found KeyTable::find(
    first = home(key.hash);
    version = first.version.load(<FIND_VERSION>);
    slot = cell.load(<FIND_SLOT>);
    first.version.load(<RECHECK_VERSION>) == version && &home(key.hash) == &first
pool/key_table.cpp
    void KeyTable::find(
    buckets = bucket_count();
    likely_entry(
    std::atomic_thread_fence(<BATCH_FENCE>);
    if (bucket_count() != buckets)
pool/key_table.cpp
    KeyTable::erase_if(
    cell.store(0<ERASE_SLOT>);
    previous->overflow.store(bucket->overflow.load(kRelaxed)<UNLINK>);
    first.version.fetch_add(1<RAISE_VERSION>);
    free_overflow(
pool/key_table.cpp
    KeyTable::add_slot(
    cell.store(slot<ADD_SLOT>);
pool/key_table.cpp
    KeyTable::split(
    add_slot(
    added_buckets.store(added + 1 - kFirstBuckets<ANNOUNCE_SPLIT>);
    erase_if(source, moves);
pool/pins.h
    blocks() const
    pin_blocks.load(<PIN_BLOCKS>);
pool/pins.h
    void fence_pins() { std::atomic_thread_fence(<PIN_FENCE>); }
pool/pins.cpp
    PinTable::claim(
    owner.compare_exchange_strong(nobody, client<CLAIM_BLOCK>)
    pin_blocks.compare_exchange_strong(count, count + 1<GROW_PINS>);
pool/pins.cpp
    PinTable::release(
    count.store(0<EMPTY_BLOCK>);
    owner.store(0<GIVE_UP_BLOCK>);
pool/pins.cpp
    PinTable::scan(
    std::atomic_thread_fence(<SCAN_FENCE>);
    blocks()
    block.count.load(<SCAN_COUNT>)
    cell.load(<SCAN_CELL>);
pool/pins.cpp
    ScopedPins::add(
    ids[count_++].store(id<ADD_PIN>);
    count.store(count_<COUNT_PIN>);
pool/pins.cpp
    PinCells::pin(
    count.store(kIdsPerBlock<OPEN_CELLS>);
    cell->store(id<PIN_CELL>);
pool/pins.cpp
    PinCells::unpin(
    cell->store(0<UNPIN_CELL>);
reading.h
    bool survived(
    .stamp.load(<SURVIVED>) == found.stamp;
reading.cpp
    void read_step(
    pins.add(
    fence_pins();
    check_pinned(
    plan.run(
reading.cpp
    DirectRead::pin(
    pins_.add(
    fence_pins();
    survived(
reading.cpp
    Status read_directly(
    read.pin(
    read.copy_to(
reading.cpp
    pin_values(
    held_pins.add(
    fence_pins();
    survived(
gva/known_values.cpp
    cells.pin(
    fence_pins();
    survived(
gva/leasing.cpp
    cells.pin(
    fence_pins();
    survived(
gva/borrowing.cpp
    pins.add(
    fence_pins();
    survived(
pool/writer_lock.cpp
    word.compare_exchange_strong(from, to<TAKE_LOCK>,
pool/writer_lock.cpp
    Status lock_writers(
    if (seen == 0 || !attachment.is_alive(owner)) {
    if (!try_replace(word, seen, mine)) continue;
    if (seen != 0) header.needs_recovery.store(1
pool/writer_lock.cpp
    writer_lock.exchange(0<UNLOCK>)
pool/attachment.cpp
    client_generations[slot].store(generation<NEXT_GENERATION>);
pool/attachment.cpp
    Attachment::is_alive(
    client_generations[slot].load(<READ_GENERATION>) ==
    is_current() && file_.slot_is_taken(slot) && is_current()
pool/board.h
    end() const { return end_.load(<RING_END>); }
    .store(note[i]<WRITE_NOTE>);
    end_.store(at + 1<ADVANCE_END>);
    [i].load(<READ_NOTE>);
    if (end() - at >= kNotes) return false;
    visit(note);
cluster/notice.cpp
    Status post_notice(
    notice_version.store(writing,
    std::atomic_thread_fence(<POST_FENCE>);
    board.notice[i].store(
    notice_bytes.store(
    notice_version.store(writing + 1<POST_VERSION>);
cluster/notice.cpp
    read_notice(
    notice_bytes.load(
    board.notice[i].load(
    std::atomic_thread_fence(<NOTICE_FENCE>);
    notice_version.load(kRelaxed) != version
cluster/links.cpp
    version = board_.notice_version.load(<NOTICE_VERSION>);
    read_notice(board_, version);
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


def orderings(store=STORE):
    """Each site's ordering in the source. It fails where a passage has changed."""
    found = {}
    for passage in re.split(r"\n(?=\S)", PASSAGES.strip()):
        file, *statements = passage.splitlines()
        match = re.search("[^@]*?".join(map(pattern_for, statements)), code_of(store / file))
        if not match:
            raise LookupError(f"tests/ordering no longer models src/store/{passage}")
        found |= {site: SPELLINGS[text] for site, text in match.groupdict().items()}
    return found


if __name__ == "__main__":
    for site, order in orderings().items():
        print(site, order)
