/* The board's readers take a note or a notice whole, or know that they have not. */
#include "memory.pml"

#define END 0
#define VERSION 0
#define WORDS 1 /* Two for each note, or for the notice. Both words of the Nth hold N. */
#define NOTES 2

proctype appender() {
  THREAD;
  byte end;
  for (end : 0 .. NOTES) {
    store(WORDS + end % NOTES * 2, end + 1, WRITE_NOTE);
    store(WORDS + end % NOTES * 2 + 1, end + 1, WRITE_NOTE);
    store(END, end + 1, ADVANCE_END)
  }
}

proctype follower() {
  THREAD;
  byte stop, next, head, tail, end;
  load(END, stop, RING_END);
  stop > 0;
  select (next : 0 .. stop - 1);
  load(WORDS + next % NOTES * 2, head, READ_NOTE);
  load(WORDS + next % NOTES * 2 + 1, tail, READ_NOTE);
  load(END, end, RING_END);
  assert(end - next >= NOTES || (head == next + 1 && tail == head))
}

/* The first agent may die after one word. The next follows it, so one thread stands for both. */
proctype agent() {
  THREAD;
  byte notice, version;
  for (notice : 1 .. 2) {
    version = version | 1;
    store(VERSION, version, RELAXED);
    fence(POST_FENCE);
    store(WORDS, notice, RELAXED);
    if
    :: notice == 1
    :: store(WORDS + 1, notice, RELAXED);
      version++;
      store(VERSION, version, POST_VERSION)
    fi
  }
}

proctype client() {
  THREAD;
  byte version, head, tail, again;
  load(VERSION, version, NOTICE_VERSION);
  version % 2 == 0;
  load(WORDS, head, RELAXED);
  load(WORDS + 1, tail, RELAXED);
  fence(NOTICE_FENCE);
  load(VERSION, again, RELAXED);
  assert(again != version || (head == tail && head >= version / 2))
}

init {
  atomic {
    choose_case();
    if
    :: scenario == RING -> run appender(); run follower()
    :: scenario == NOTICE -> run agent(); run client()
    fi
  }
}
