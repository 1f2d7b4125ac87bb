/* A look-up, while its entry is retired and published again under another key.
 * Whatever it finds has the whole key that it asked for, and that object's size. */
#include "memory.pml"

#define STAMP 0
#define KEY_HEAD 1
#define KEY_TAIL 2
#define SIZE 3

/* A stamp is a serial, in tens, plus a state. Object N has N in its size and in each key word. */
#define FREE 0
#define WRITING 1
#define LIVE 2
#define RETIRED 3

proctype writer() {
  THREAD;
  store(STAMP, 10 + RETIRED, SET_STATE);
  store(STAMP, 10 + FREE, SET_STATE);
  fence(ALLOCATE_FENCE);
  store(KEY_HEAD, 2, RELAXED);
  store(KEY_TAIL, 2, RELAXED);
  store(SIZE, 2, RELAXED);
  store(STAMP, 20 + WRITING, RESERVE_STAMP);
  store(STAMP, 20 + LIVE, SET_STATE)
}

/* A slot is only a hint, so the reader has the entry's id from the start, with no ordering. */
proctype reader() {
  THREAD;
  byte stamp, head, tail, size, again;
  load(STAMP, stamp, MATCH_STAMP);
  load(KEY_TAIL, tail, RELAXED);
  load(KEY_HEAD, head, RELAXED);
  load(SIZE, size, RELAXED);
  fence(UNCHANGED_FENCE);
  load(STAMP, again, RELAXED);
  if
  :: stamp % 10 == LIVE && again == stamp -> assert(head == stamp / 10 && tail == head && size == head)
  :: else
  fi
}

init {
  atomic {
    choose_case();
    initial[STAMP] = 10 + LIVE;
    initial[KEY_HEAD] = 1;
    initial[KEY_TAIL] = 1;
    initial[SIZE] = 1;
    run writer();
    run reader()
  }
}
