/* C++20 atomics for Spin, which by itself would run every access in order.
 *
 * Memory keeps every store. A view is a set of stores, and a thread's view is those that it is
 * known to come after. A load may return any store to its place that the view has not overwritten,
 * however old. Only release and acquire carry a view from one thread to another.
 *
 * This is the promise-free part of the semantics of Kang et al. (POPL 2017). It does not let a store
 * overtake an earlier load of its own thread. litmus.pml checks it against known outcomes.
 */

#define RELAXED 0
#define ACQUIRE 1
#define RELEASE 2
#define ACQ_REL 3
#define SEQ_CST 7

#define PLACES 10
#define MAX_STORES 30

/* Set for each run, so that one verifier serves for every case. A relaxed fence does nothing. */
byte scenario;
byte weakened;
#define ORDER(site, order) (weakened == site -> RELAXED : order)

byte initial[PLACES];
byte stores;
byte place_of[MAX_STORES];
byte value_of[MAX_STORES];
int view_of[MAX_STORES]; /* What an acquire of this store learns. */
int stores_to[PLACES];
int fenced; /* What has come before any seq_cst fence. */

#define THREAD \
  int view; \
  int acquirable; /* What an acquire fence would add to the view. */ \
  int released;   /* The view at the last release fence. */ \
  byte at /* Scratch: a store's number plus one, or 0 for the initial value. */

inline choose_case() {
  c_code {
    now.scenario = atoi(getenv("SCENARIO"));
    now.weakened = atoi(getenv("WEAKENED"));
  }
}

inline read_chosen(place, into, order) {
  if
  :: at == 0 -> into = initial[place]
  :: else ->
    into = value_of[at - 1];
    acquirable = acquirable | view_of[at - 1];
    view = view | 1 << (at - 1) | ((order & ACQUIRE) -> view_of[at - 1] : 0)
  fi
}

inline step_back_to(place) {
  do
  :: at > 0 && place_of[at - 1] != place -> at--
  :: else -> break
  od
}

inline append(place, value, order, inherited) {
  assert(stores < MAX_STORES);
  place_of[stores] = place;
  value_of[stores] = value;
  view = view | 1 << stores;
  view_of[stores] = 1 << stores | inherited | ((order & RELEASE) -> view : released);
  stores_to[place] = stores_to[place] | 1 << stores;
  stores++;
  at = 0
}

inline load(place, into, order) {
  atomic {
    at = stores;
    step_back_to(place);
    do
    :: at > 0 && (view >> (at - 1) & 1) == 0 -> at--; step_back_to(place)
    :: break
    od;
    read_chosen(place, into, order);
    at = 0
  }
}

/* A store always becomes the newest of its place. That loses no outcome if it is ordered after all
 * the others there, so that is asserted. */
inline store(place, value, order) {
  atomic {
    at = stores;
    step_back_to(place);
    assert(at == 0 || (view >> (at - 1) & 1));
    append(place, value, order, 0)
  }
}

/* Any access to memory that is not atomic. It fails if it races with another. */
inline touch(place) { store(place, 0, RELAXED) }

/* Read-modify-write: `old` is the newest value, which `value` replaces if `condition` holds. */
inline update(place, old, condition, value, order) {
  atomic {
    at = stores;
    step_back_to(place);
    old = (at == 0 -> initial[place] : value_of[at - 1]);
    if
    :: condition ->
      read_chosen(place, old, order);
      append(place, value, order, (at == 0 -> 0 : view_of[at - 1]))
    :: else -> read_chosen(place, old, RELAXED); at = 0
    fi
  }
}

inline fence(order) {
  atomic {
    view = view | ((order & ACQUIRE) -> acquirable : 0) | (order == SEQ_CST -> fenced : 0);
    fenced = (order == SEQ_CST -> view : fenced);
    released = ((order & RELEASE) -> view : released)
  }
}
