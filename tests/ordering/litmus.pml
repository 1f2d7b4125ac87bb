/* Textbook cases for memory.pml. Each outcome is forbidden with these orderings, and is allowed as
 * soon as any one of them is relaxed. */
#include "memory.pml"

#define X 0
#define Y 1

byte first, second, finished;

proctype left() {
  THREAD;
  store(X, 1, RELAXED);
  if
  :: scenario == MESSAGE -> store(Y, 1, LITMUS_STORE)
  :: scenario == FENCED_MESSAGE -> fence(LITMUS_RELEASE_FENCE); store(Y, 1, RELAXED)
  :: scenario == STORE_BUFFER -> fence(LITMUS_FULL_FENCE); load(Y, first, ACQUIRE)
  :: scenario == COHERENCE -> store(X, 2, RELAXED)
  fi;
  finished++
}

proctype right() {
  THREAD;
  if
  :: scenario == MESSAGE ->
    load(Y, first, LITMUS_LOAD);
    load(X, second, RELAXED);
    assert(second >= first)
  :: scenario == FENCED_MESSAGE ->
    load(Y, first, RELAXED);
    fence(LITMUS_ACQUIRE_FENCE);
    load(X, second, RELAXED);
    assert(second >= first)
  :: scenario == STORE_BUFFER ->
    store(Y, 1, RELEASE);
    fence(SEQ_CST);
    load(X, second, ACQUIRE);
    finished == 1;
    assert(first + second > 0)
  :: scenario == COHERENCE ->
    load(X, first, RELAXED);
    load(X, second, RELAXED);
    assert(second >= first)
  fi
}

init { atomic { choose_case(); run left(); run right() } }
