// Sparse elimination modulo a prime below 2^64. Untrusted: a certificate checks what it leaves.
// `elimination.py` describes it, and does the same in any field.

#include <stdint.h>
#include <stdlib.h>

enum { NONE = -1, DONE = -2, SEARCHED = 4, AHEAD = 16, WORK_FOR_A_CALL = 1 << 22 };

// An entry that cancels stays where it is, as a zero.
struct entry {
  int32_t line[2], next[2];
  uint64_t value;
};

// Rows and columns are both lines, the rows first. Those of one count are in one queue.
struct line {
  int32_t first, count, queued, before, after;
};

struct state {
  int64_t size, rank; // Python reads these two.
  int64_t room, limit, rows, live[2], lowest;
  uint64_t p;
  int bits;
  struct entry *entries;
  struct line *lines;
  int32_t *pivots, *table, *queues, *found[2];
};

static uint64_t times(uint64_t a, uint64_t b, uint64_t p) {
  return p >> 32 ? (unsigned __int128)a * b % p : a * b % p;
}

static uint64_t inverse(uint64_t a, uint64_t p) {
  if (a == 1 || a == p - 1) return a;
  uint64_t power = 1;
  for (uint64_t n = p - 2; n; n >>= 1, a = times(a, a, p))
    if (n & 1) power = times(power, a, p);
  return power;
}

static uint64_t hash(struct state *s, int32_t row, int32_t column) {
  return ((uint64_t)row << 32 | column) * 0x9e3779b97f4a7c15u >> (64 - s->bits);
}

static int32_t *slot(struct state *s, int32_t row, int32_t column) {
  for (uint64_t at = hash(s, row, column);; at = (at + 1) & ((1ull << s->bits) - 1)) {
    if (!s->table[at]) return s->table + at;
    struct entry *e = s->entries + s->table[at] - 1;
    if (e->line[0] == row && e->line[1] == column) return s->table + at;
  }
}

static int is_live(struct state *s, struct entry *e) {
  return s->lines[e->line[0]].queued != DONE && s->lines[e->line[1]].queued != DONE;
}

// Room for this many entries. The table holds the number of each live one, plus 1.
static int reserve(struct state *s, int64_t size) {
  if (s->table && size <= s->room) return 1;
  if (size > s->limit) return 0;
  for (s->bits = 4; 1ll << s->bits < 3 * size;) s->bits++;
  struct entry *moved = realloc(s->entries, (sizeof *moved) << (s->bits - 1));
  if (moved) s->entries = moved;
  free(s->table);
  if (!(s->table = calloc(1ull << s->bits, sizeof *s->table)) || !moved) return 0;
  s->room = 1ll << (s->bits - 1);
  for (int64_t n = 0; n < s->size; n++)
    if (is_live(s, moved + n)) *slot(s, moved[n].line[0], moved[n].line[1]) = n + 1;
  return 1;
}

static void subtract(struct state *s, int32_t row, int32_t column, uint64_t value) {
  struct line *across = s->lines + row, *down = s->lines + column;
  int32_t *at = slot(s, row, column);
  if (!*at) {
    s->entries[s->size] = (struct entry){{row, column}, {across->first, down->first}, 0};
    across->first = down->first = s->size;
    *at = ++s->size;
  }
  uint64_t *held = &s->entries[*at - 1].value, old = *held;
  *held = old - value + (old < value ? s->p : 0);
  across->count += !old - !*held;
  down->count += !old - !*held;
}

// Into the queue of its count, or with `count` 0 or DONE into none.
static void requeue(struct state *s, int32_t number, int32_t count) {
  struct line *line = s->lines + number;
  if (line->queued == count) return;
  if (line->queued > 0) {
    if (line->before == NONE) s->queues[line->queued] = line->after;
    else s->lines[line->before].after = line->after;
    if (line->after != NONE) s->lines[line->after].before = line->before;
  }
  s->live[number >= s->rows] += (count > 0) - (line->queued > 0);
  if ((line->queued = count) <= 0) return;
  line->before = NONE;
  if ((line->after = s->queues[count]) != NONE) s->lines[line->after].before = number;
  s->queues[count] = number;
  if (count < s->lowest) s->lowest = count;
}

// The live entries of a line go into `found`. Those that a pivot has taken leave its list.
static int32_t gather(struct state *s, int32_t number) {
  int32_t side = number >= s->rows, count = 0;
  for (int32_t *link = &s->lines[number].first; *link != NONE;) {
    struct entry *e = s->entries + *link;
    if (!is_live(s, e)) {
      *link = e->next[side];
      continue;
    }
    if (e->value) s->found[side][count++] = *link;
    link = e->next + side;
  }
  return count;
}

// Of the entries of a few shortest lines, the one whose elimination updates the fewest.
static int32_t choose(struct state *s, int64_t *cost) {
  while (s->queues[s->lowest] == NONE) s->lowest++;
  int32_t best = NONE, number = s->queues[s->lowest];
  *cost = INT64_MAX;
  for (int n = 0; n < SEARCHED && number != NONE && *cost > 1; n++) {
    int side = number >= s->rows;
    for (int32_t k = gather(s, number); k--;) {
      int32_t entry = s->found[side][k];
      int64_t own = (s->lowest - 1) * (s->lines[s->entries[entry].line[!side]].count - 1);
      if (own < *cost) *cost = own, best = entry;
    }
    number = s->lines[number].after;
  }
  return best;
}

static void pivot_on(struct state *s, int32_t pivot) {
  struct entry *all = s->entries;
  int32_t *lines = all[pivot].line, counts[2] = {gather(s, lines[0]), gather(s, lines[1])};
  uint64_t scale = inverse(all[pivot].value, s->p);
  for (int32_t j = 0; j < counts[0]; j++) {
    struct entry *right = all + s->found[0][j];
    if (right == all + pivot) continue;
    right->value = times(right->value, scale, s->p);
    for (int32_t i = 0; i < counts[1]; i++) {
      struct entry *left = all + s->found[1][i];
      if (left != all + pivot)
        subtract(s, left->line[0], right->line[1], times(left->value, right->value, s->p));
    }
  }
  for (int side = 0; side < 2; side++) {
    for (int32_t k = 0; k < counts[side]; k++) {
      int32_t other = all[s->found[side][k]].line[!side];
      requeue(s, other, other == lines[!side] ? DONE : --s->lines[other].count);
    }
  }
  s->pivots[s->rank++] = pivot;
}

void tokitai_close(struct state *s) {
  void *all[] = {s->entries, s->pivots, s->lines, s->table, s->queues, s->found[0], s->found[1], s};
  for (unsigned n = 0; n < sizeof all / sizeof *all; n++) free(all[n]);
}

// Null if there is no memory. Values are reduced, and are not zero.
struct state *tokitai_open(int64_t m, int64_t n, uint64_t p, int64_t limit, int64_t size,
                           const int64_t *const *entries) {
  const int64_t *rows = entries[0], *columns = entries[1], *values = entries[2];
  struct state *s = calloc(1, sizeof *s);
  if (!s) return 0;
  int64_t lines = m + n + 1, bytes = lines * sizeof(int32_t);
  *s = (struct state){.limit = limit, .rows = m, .p = p, .lowest = 1, .pivots = malloc(bytes),
                      .lines = malloc(lines * sizeof *s->lines), .queues = malloc(bytes),
                      .found = {malloc(bytes), malloc(bytes)}};
  if (!(s->pivots && s->lines && s->queues && s->found[0] && s->found[1] && reserve(s, size))) {
    tokitai_close(s);
    return 0;
  }
  for (int64_t k = 0; k < lines; k++) s->lines[k] = (struct line){NONE}, s->queues[k] = NONE;
  for (int64_t k = 0; k < size; k++) {
    if (k + AHEAD < size)
      __builtin_prefetch(s->table + hash(s, rows[k + AHEAD], m + columns[k + AHEAD]));
    subtract(s, rows[k], m + columns[k], p - values[k]);
  }
  for (int64_t k = m + n; k--;) requeue(s, k, s->lines[k].count);
  return s;
}

// 1 if it is to be called again, so that Ctrl-C is seen; 0 at the end; -1 if there is no room.
// It ends early at a pivot of more than `least + area / share` updates, in an area up to `most`.
int tokitai_eliminate(struct state *s, int64_t least, int64_t share, int64_t most) {
  for (int64_t work = 0, cost; work < WORK_FOR_A_CALL; work += cost + 1) {
    int64_t area = s->live[0] * s->live[1];
    if (!area) return 0;
    int32_t pivot = choose(s, &cost);
    if (area <= most && cost > least + area / share) return 0;
    if (!reserve(s, s->size + cost)) return -1;
    pivot_on(s, pivot);
  }
  return 1;
}

// Fills in the pivots' rows and columns, and those of the entries that are not zero, with their
// values. Returns how many of those there are.
int64_t tokitai_read(struct state *s, int64_t *const *pivots, int64_t *const *entries) {
  for (int64_t k = 0; k < s->rank; k++) {
    struct entry *e = s->entries + s->pivots[k];
    pivots[0][k] = e->line[0], pivots[1][k] = e->line[1] - s->rows;
  }
  int64_t n = 0;
  for (struct entry *e = s->entries; e < s->entries + s->size; e++) {
    entries[0][n] = e->line[0], entries[1][n] = e->line[1] - s->rows, entries[2][n] = e->value;
    n += e->value != 0;
  }
  return n;
}
