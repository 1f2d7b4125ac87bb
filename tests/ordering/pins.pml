/* A reader's copy races neither with the put that wrote the bytes, nor with the put that gets them
 * after an eviction. */
#include "memory.pml"

#define STAMP 0
#define BYTES 1
#define BLOCKS 2 /* The pin table starts empty, so the evictor must also see it grow. */
#define OWNER 3
#define COUNT 4
#define CELL 5
#define MARK 6 /* A polled block has none. */

#define LIVE 1
#define RETIRED 2
#define ENTRY 1
#define OTHER_ENTRY 2

inline mark() {
  if
  :: scenario != POLLED -> update(MARK, old, true, 1, MARK_BLOCK)
  :: else
  fi
}

/* It leaves `id` as it was unless it reads the block. */
inline report_changes() {
  fence(SCAN_FENCE);
  load(BLOCKS, blocks, PIN_BLOCKS);
  if
  :: blocks > 0 && scenario != POLLED ->
    load(MARK, marked, PEEK_MARKS);
    if
    :: marked -> update(MARK, marked, true, 0, TAKE_MARKS)
    :: else
    fi
  :: else -> marked = blocks
  fi;
  if
  :: marked ->
    load(COUNT, count, SCAN_COUNT);
    if
    :: count > 0 -> load(CELL, id, SCAN_CELL)
    :: else -> id = 0
    fi
  :: else
  fi
}

proctype writer() {
  THREAD;
  byte blocks, count, id, marked;
  touch(BYTES);
  store(STAMP, LIVE, SET_STATE);

  /* An earlier count may take the mark. */
  if
  :: scenario != POLLED -> report_changes()
  :: else
  fi;
  store(STAMP, RETIRED, SET_STATE);
  report_changes();
  if
  :: id != ENTRY -> touch(BYTES)
  :: else
  fi
}

proctype reader() {
  THREAD;
  byte stamp, old;
  load(STAMP, stamp, MATCH_STAMP);
  stamp == LIVE;
  update(BLOCKS, old, true, 1, GROW_PINS);
  update(OWNER, old, true, 1, CLAIM_BLOCK);
  if
  :: scenario == HELD ->
    store(COUNT, 1, OPEN_CELLS);
    store(CELL, ENTRY, PIN_CELL)
  :: else ->
    store(CELL, ENTRY, ADD_PIN);
    store(COUNT, 1, COUNT_PIN)
  fi;
  mark();
  fence(PIN_FENCE);
  load(STAMP, stamp, SURVIVED);
  if
  :: stamp == LIVE -> touch(BYTES)
  :: else
  fi;
  if
  :: scenario == HELD ->
    store(CELL, 0, UNPIN_CELL);
    mark();
    store(CELL, OTHER_ENTRY, PIN_CELL)
  :: else ->
    store(COUNT, 0, EMPTY_BLOCK);
    mark();
    store(OWNER, 0, GIVE_UP_BLOCK)
  fi
}

/* The block's next owner. The evictor may see its pin together with the first reader's count. */
proctype successor() {
  THREAD;
  byte old;
  atomic {
    stores_to[OWNER] != 0;
    update(OWNER, old, old == 0, 2, CLAIM_BLOCK)
  }
  old == 0;
  store(CELL, OTHER_ENTRY, ADD_PIN);
  store(COUNT, 1, COUNT_PIN)
}

init {
  atomic {
    choose_case();
    run writer();
    run reader();
    if
    :: scenario != HELD -> run successor()
    :: else
    fi
  }
}
