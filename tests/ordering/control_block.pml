/* Readers take a ring's record or the agent config whole, or know that they have not. */
#include "memory.pml"

#define END 0
#define VERSION 0
#define WORDS 1 /* Two for each record, or for the config. Both words of the Nth hold N. */
#define RECORDS 2

proctype appender() {
  THREAD;
  byte end;
  for (end : 0 .. RECORDS) {
    store(WORDS + end % RECORDS * 2, end + 1, WRITE_RING);
    store(WORDS + end % RECORDS * 2 + 1, end + 1, WRITE_RING);
    store(END, end + 1, ADVANCE_END)
  }
}

proctype follower() {
  THREAD;
  byte stop, next, head, tail, end;
  load(END, stop, RING_END);
  stop > 0;
  select (next : 0 .. stop - 1);
  load(WORDS + next % RECORDS * 2, head, READ_RING);
  load(WORDS + next % RECORDS * 2 + 1, tail, READ_RING);
  load(END, end, RING_END);
  assert(end - next >= RECORDS || (head == next + 1 && tail == head))
}

/* The first agent may die after one word. The next follows it, so one thread stands for both. */
proctype agent() {
  THREAD;
  byte config, version;
  for (config : 1 .. 2) {
    version = version | 1;
    store(VERSION, version, RELAXED);
    fence(WRITE_CONFIG_FENCE);
    store(WORDS, config, RELAXED);
    if
    :: config == 1
    :: store(WORDS + 1, config, RELAXED);
      version++;
      store(VERSION, version, WRITE_CONFIG_VERSION)
    fi
  }
}

proctype client() {
  THREAD;
  byte version, head, tail, again;
  load(VERSION, version, READ_CONFIG_VERSION);
  version % 2 == 0;
  load(WORDS, head, RELAXED);
  load(WORDS + 1, tail, RELAXED);
  fence(READ_CONFIG_FENCE);
  load(VERSION, again, RELAXED);
  assert(again != version || (head == tail && head >= version / 2))
}

init {
  atomic {
    choose_case();
    if
    :: scenario == RING -> run appender(); run follower()
    :: scenario == CONFIG -> run agent(); run client()
    fi
  }
}
