"""Holds the elementary functions to their bounds, and writes artifacts/elementary.json.

A function of one f32 is tried on all 2^32 operands: the text that the printer emits, against libm
in double precision. One run of operands in 16 also goes through the narrower spellings, which must
give the same bits. The other functions are sampled against Arb.

    python artifacts/elementary.py [--only NAME ... --out FILE]
"""

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import results
from flint import arb, ctx

from tokitai_verify.algebra.elementary import ULPS
from tokitai_verify.algebra.types import ARITY, MACHINE
from tokitai_verify.reference.operators import MEANINGS, same_bits
from tokitai_verify.reference.samples import of_every_size
from tokitai_verify.runtime import toolchain
from tokitai_verify.source import isa
from tokitai_verify.source.instructions import Instruction
from tokitai_verify.source.printer import compiler_options, heading
from tokitai_verify.storage import digest

RECORD = results.FOLDER / "elementary.json"
SAMPLES = 200_000
QUICK_STRIDE = 1021
LANES = (16, 8, 4)
"""With AVX-512 these get its own spelling, that of AVX2, and the portable one."""
MIRROR = {"cos": 1} | dict.fromkeys(("erf", "tanh", "sin", "tan", "asin", "atan"), -1)
"""f(-x) / f(x), where that is constant."""
PERIODIC = {"sin": 1, "cos": 2, "tan": 3}
"""The others are monotone on each side of zero."""
SWEEP = r"""
#include <math.h>
#include <string.h>
enum { RUN = 1024 };
typedef struct { double ulps, operand, greatest; int64_t unlike; } Found;
typedef void Spelling(const float *, float *);

static double last_place(double x) {
  uint64_t pattern;
  memcpy(&pattern, &x, 8), pattern &= 0x7ffull << 52, memcpy(&x, &pattern, 8);
  return (x > 0x1p-126 ? x : 0x1p-126) * 0x1p-23;
}

/* NaNs, overflows, zeros and signs must be just as libm has them. */
static void judge(Found *found, float x, float got, double want) {
  double ulps = fabs(got - want) / last_place(want);
  if (isnan(got) || isnan(want)) ulps = isnan(got) && isnan(want) ? 0 : INFINITY;
  else if (!signbit(got) != !signbit(want)) ulps = INFINITY;
  else if (isinf(got) || isinf((float)want) || want == 0) ulps = got == (float)want ? 0 : INFINITY;
  if (ulps > found->ulps) found->ulps = ulps, found->operand = x;
}

/* libm is slow on large angles. The addition formulas are within 2^-49, which is 2^-8 of a last
   place here, and so show that most results are better than the worst so far. */
static void screen(int function, const float *x, const float *y, double worst, char *cleared) {
  static double offsets[RUN], sines[RUN], cosines[RUN];
  const double sine = sin(x[0]), cosine = cos(x[0]);
  for (int l = 0; l < RUN; l++) {
    const double offset = (double)x[l] - x[0];
    if (offset != offsets[l] || !l) sines[l] = sin(offset), cosines[l] = cos(offset);
    offsets[l] = offset;
    const double s = sine * cosines[l] + cosine * sines[l];
    const double c = cosine * cosines[l] - sine * sines[l];
    const double want = function == 1 ? s : function == 2 ? c : s / c;
    cleared[l] = fabs(s) > 0x1p-16 && fabs(c) > 0x1p-16
      && fabs(y[l] - want) < (worst - 0x1p-6) * last_place(want * (1 - 0x1p-30));
  }
}

static int unlike(const float *a, const float *b, float sign) {
  int count = 0;
  for (int l = 0; l < RUN; l++) {
    union { float real; int32_t word; } x = {a[l]}, y = {b[l] * sign};
    count += (x.word != y.word) & ((x.real == x.real) | (y.real == y.real));
  }
  return count;
}

void sweep(Found *found, Spelling **spellings, double (*exact)(double), int mirror, int periodic,
           uint32_t stride) {
  _Alignas(64) float x[RUN], got[2][RUN + 16], other[RUN];
  for (uint64_t first = 0; first < 1ull << 31; first += (uint64_t)RUN * stride)
    for (uint32_t side = 0; side < 2; side++) {
      uint32_t patterns[RUN];
      for (uint32_t l = 0; l < RUN; l++)
        patterns[l] = (((uint32_t)first + l * stride) & 0x7fffffff) | side << 31;
      memcpy(x, patterns, sizeof x);
      float *y = got[side];
      spellings[0](x, y);
      for (int n = 1; n < 3 && first / RUN / stride % 16 == 0; n++)
        spellings[n](x, other), found->unlike += unlike(y, other, 1);
      if (side && mirror && !unlike(y, got[0], mirror)) continue;
      /* Against a constant, a monotone function errs most at an end. */
      const double low = exact(x[0]), high = exact(x[RUN - 1]);
      y[RUN] = y[0];
      const int ends = (periodic ? isnan(x[0]) : last_place(low) == last_place(high))
        && !unlike(y, y + 1, 1);
      char cleared[RUN] = {0};
      if (periodic && !ends && fabsf(x[0]) > 0x1p-16) screen(periodic, x, y, found->ulps, cleared);
      for (int l = 0; l < RUN; l += ends ? RUN - 1 : 1) {
        if (!cleared[l]) judge(found, x[l], y[l], exact(x[l]));
        if (fabsf(y[l]) > found->greatest) found->greatest = fabsf(y[l]);
      }
    }
}
"""


class Found(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_double) for name in ("ulps", "operand", "greatest")),
        ("unlike", ctypes.c_int64),
    )


def is_swept(name: str, type: str) -> bool:
    return type == "f32" and ARITY[name] == 1


def stamp(name: str, type: str) -> str:
    """A digest of the recipe, as each spelling has it."""
    widths = (lanes * 4 // MACHINE[type].dtype.itemsize for lanes in LANES)
    return digest(*(Instruction(name, type, type, n).definition(isa.AVX512) for n in widths))


def built(names: Sequence[str], change: Callable[[str], str] = str) -> ctypes.CDLL:
    """`sweep`, and each function in each spelling. `change` lets a test damage their text."""
    chosen = isa.available()[0]
    rows = [Instruction(name, "f32", "f32", lanes) for name in names for lanes in LANES]
    lines = [change(heading(rows, chosen)), SWEEP]
    for row in rows:
        vector = f"f32x{row.lanes}"
        lines.append(
            f"void run_{row.name}({vector} *x, {vector} *y) {{\n"
            f"  for (int n = 0; n < RUN / {row.lanes}; n++) y[n] = {row.name}(x[n]);\n}}"
        )
    lines += (f"double (*exact_{name})(double) = {name};" for name in names)
    return toolchain.load("\n".join(lines), compiler_options(chosen))


def swept(library: ctypes.CDLL, name: str, stride: int = 1) -> dict:
    spellings = (ctypes.cast(library[f"run_{name}_f32x{n}"], ctypes.c_void_p) for n in LANES)
    exact, found = ctypes.c_void_p.in_dll(library, f"exact_{name}"), Found()
    given = (ctypes.c_void_p * 3)(*spellings), exact, MIRROR.get(name, 0), PERIODIC.get(name, 0)
    library.sweep(ctypes.byref(found), *given, stride)
    return {
        "tried": 2**32 // stride,
        "ulps": found.ulps,
        "at": [found.operand.hex()],
        "greatest": str(found.greatest),
        "unlike": found.unlike,
        "isa": isa.available()[0].name,
    }


def in_numpy(name: str, *args: np.ndarray) -> np.ndarray:
    """For the special values."""
    function = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*(x.astype(float) for x in args)).astype(args[0].dtype)


def _in_arb(name: str, x: arb, *more: arb) -> arb:
    if name == "pow":
        return abs(x) ** more[0]
    special = {"exp2": lambda: 2**x, "log2": lambda: x.log_base(2)}
    return special.get(name, getattr(x, name, None))()


def _operands(name: str, dtype: np.dtype, count: int) -> list[np.ndarray]:
    random, limits = np.random.default_rng(1), np.finfo(dtype)
    args, part = [of_every_size(random, dtype, count) for _ in range(ARITY[name])], count // 4
    args[0][:part] = random.integers(0, 2**limits.bits, part, f"u{dtype.itemsize}").view(dtype)
    if name == "pow":
        # The error of the logarithm counts most where the result is large or small.
        x = args[0][: 3 * part]
        x[part : 2 * part] = random.uniform(0.5, 2, part)
        args[1][: 3 * part] = random.uniform(-1, 1, 3 * part) * limits.maxexp / np.log2(abs(x))
        x[: 2 * part] = abs(x[: 2 * part])
    return args


def errors(name: str, got: np.ndarray, *args: np.ndarray) -> np.ndarray:
    """In last places; and infinite where a special value or a sign is not NumPy's."""
    near, limits = in_numpy(name, *args), np.finfo(got.dtype)
    usual = np.isfinite([got, near, *args]).all(0) & np.all([*args, (near != 0) | (got != 0)], 0)
    usual &= np.signbit(got) == np.signbit(near)
    found = np.where(same_bits(got, near), 0, np.inf)
    with ctx.workprec(160):
        for n in np.flatnonzero(usual):
            want = abs(_in_arb(name, *(arb(float(x[n])) for x in args)))
            mantissa, exponent = want.mid().man_exp()
            place = max(int(mantissa.bit_length() + exponent) - 1, limits.minexp) - limits.nmant
            found[n] = float((abs(float(got[n])) - want).abs_upper() / arb(2) ** place)
    return found


@np.errstate(all="ignore")
def sampled(name: str, type: str, count: int, function: Callable | None = None) -> dict:
    """The NumPy meaning, to which the probes hold every binary."""
    args = _operands(name, MACHINE[type].dtype, count)
    found = errors(name, (function or MEANINGS[name])(*args), *args)
    worst = found.argmax()
    at = [float(x[worst]).hex() for x in args]
    return {"tried": count, "ulps": float(found[worst]), "at": at}


def passes(name: str, type: str, found: dict) -> bool:
    return found["ulps"] <= ULPS[name, type] and not found.get("unlike")


def tried(name: str, type: str, stride: int) -> dict:
    whole = is_swept(name, type)
    found = swept(built([name]), name, stride) if whole else sampled(name, type, SAMPLES // stride)
    print(name, type, found, flush=True)
    ulps = np.ceil(found["ulps"] * 1000) / 1000
    return found | {"ulps": ulps, "bound": ULPS[name, type], "digest": stamp(name, type)}


def headline(functions: dict) -> dict[str, int]:
    return {
        "functions": len(functions),
        "swept": sum(found["tried"] == 2**32 for found in functions.values()),
        "misses": sum(not passes(*key.split(), found) for key, found in functions.items()),
    }


def main() -> int:
    parser = results.parser(__doc__, RECORD.name)
    parser.add_argument("--only", nargs="+", choices=sorted({name for name, _ in ULPS}))
    arguments = results.parsed(parser, "only")
    chosen = [key for key in ULPS if not arguments.only or key[0] in arguments.only]
    one = partial(tried, stride=QUICK_STRIDE if arguments.quick else 1)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = pool.map(one, *zip(*chosen, strict=True))
        functions = dict(zip(map(" ".join, chosen), found, strict=True))
    report = {"headline": headline(functions), "machine": results.machine(), "functions": functions}
    results.save(arguments.out, report)
    for key in (key for key, each in functions.items() if not passes(*key.split(), each)):
        print(f"{key} exceeds {functions[key]['bound']} ulp, or its spellings differ")
    return 1 if report["headline"]["misses"] else 0


if __name__ == "__main__":
    sys.exit(main())
