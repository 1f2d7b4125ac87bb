/* Three writers, each of which may die with the lock. No two race in the index, and whoever follows
 * a dead one sees all that it wrote, and repairs it.
 *
 * Assumed of the kernel: a file lock ends after its process's last store, as a release, and taking
 * or probing one is an acquire. */
#include "memory.pml"

#define WORD 0
#define NEEDS_RECOVERY 1
#define INDEX 2
#define GENERATION 3 /* Of client 1's slot: 1 once another client has it. */
#define GONE 3       /* Plus a client: its file lock is free. */

#define HAS_WAITERS 8

bool is_torn; /* The checker's own knowledge. */

/* Client 1's slot may be taken again, and then only the generation tells that it has died. */
inline probe(owner, is_dead) {
  if
  :: scenario == SLOT_REUSED && owner == 1 -> load(GENERATION, is_dead, READ_GENERATION)
  :: else -> load(GONE + owner, is_dead, ACQUIRE)
  fi
}

/* A try that fails starts again with nothing changed, so here it just stops. */
proctype writer(byte me) {
  THREAD;
  byte seen, old, flag;
  load(WORD, seen, RELAXED);
  if
  :: seen != 0 -> probe(seen % HAS_WAITERS, flag)
  :: else
  fi;
  if
  :: seen != 0 && !flag ->
    update(WORD, old, old == seen, seen | HAS_WAITERS, TAKE_LOCK);
    goto stopped
  :: else -> update(WORD, old, old == seen, me, TAKE_LOCK)
  fi;
  old == seen;
  if
  :: goto died
  :: seen != 0 -> store(NEEDS_RECOVERY, 1, RELAXED)
  :: seen == 0
  fi;

  load(NEEDS_RECOVERY, flag, RELAXED);
  assert(flag || !is_torn);
  touch(INDEX);
  if
  :: is_torn = true; goto died
  :: is_torn = false
  fi;
  if
  :: flag -> store(NEEDS_RECOVERY, 0, RELAXED)
  :: else
  fi;
  update(WORD, old, true, 0, UNLOCK);
died:
  store(GONE + me, 1, RELEASE);
stopped:
  skip
}

proctype newcomer() {
  THREAD;
  byte is_free;
  load(GONE + 1, is_free, ACQUIRE);
  is_free;
  store(GENERATION, 1, NEXT_GENERATION)
}

init {
  atomic {
    choose_case();
    run writer(1);
    run writer(2);
    if
    :: scenario == SLOT_REUSED -> run newcomer()
    :: else -> run writer(3)
    fi
  }
}
