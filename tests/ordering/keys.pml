/* A look-up never misses a key that stays live while the key table changes around it. */
#include "memory.pml"

#define ADDED_BUCKETS 0
#define SLOT 1    /* And 2: the key's slot in the old bucket, and in the new. */
#define VERSION 3
#define LINK 4    /* To 6: the links of a chain's three buckets. The key is in the last. */

proctype writer() {
  THREAD;
  byte old;
  if
  :: scenario == SHRINK -> /* erase_if() takes out the middle bucket, and clear() wipes it. */
    store(LINK, 2, UNLINK);
    update(VERSION, old, true, old + 1, RAISE_VERSION);
    store(LINK + 1, 0, CLEAR_LINK)
  :: else -> /* split() */
    store(SLOT + 1, 1, ADD_SLOT);
    store(ADDED_BUCKETS, 1, ANNOUNCE_SPLIT);
    store(SLOT, 0, ERASE_SLOT)
  fi
}

/* A miss that is retried needs no second round: the reader may start at any time. */
proctype reader() {
  THREAD;
  byte home, slot, version, bucket, link, again;
  if
  :: scenario == SPLIT ->
    load(ADDED_BUCKETS, home, BUCKET_COUNT);
    load(SLOT + home, slot, FIND_SLOT);
    load(ADDED_BUCKETS, again, BUCKET_COUNT);
    assert(slot == 1 || again != home)
  :: scenario == BATCH_SPLIT ->
    load(ADDED_BUCKETS, home, BUCKET_COUNT);
    load(SLOT + home, slot, RELAXED);
    fence(BATCH_FENCE);
    load(ADDED_BUCKETS, again, BUCKET_COUNT);
    assert(slot == 1 || again != home)
  :: scenario == SHRINK ->
    load(VERSION, version, FIND_VERSION);
    do
    :: load(LINK + bucket, link, NEXT_BUCKET);
      if
      :: link == 0 -> break
      :: else -> bucket = link
      fi
    od;
    load(VERSION, again, RECHECK_VERSION);
    assert(bucket == 2 || again != version)
  fi
}

init {
  atomic {
    choose_case();
    initial[SLOT] = 1;
    initial[LINK] = 1;
    initial[LINK + 1] = 2;
    run writer();
    run reader()
  }
}
